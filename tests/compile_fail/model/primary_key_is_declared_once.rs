use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users", primary_key(name))]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    name: String,
}

fn main() {}
