use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(generated, default)]
    score: i32,
}

fn main() {}
