use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    name: String,
    #[rapidash(column = "name")]
    alias: String,
}

fn main() {}
