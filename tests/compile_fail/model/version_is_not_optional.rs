use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(version)]
    revision: Option<i32>,
}

fn main() {}
