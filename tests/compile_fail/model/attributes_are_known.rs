use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users", shema = "app", rename_all = "Pascalcase")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(nullable)]
    name: String,
}

fn main() {}
