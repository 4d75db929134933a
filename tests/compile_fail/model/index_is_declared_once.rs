use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users", index(name), unique(id))]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(unique)]
    name: String,
}

fn main() {}
