use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users", index(name, name))]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    name: String,
}

fn main() {}
