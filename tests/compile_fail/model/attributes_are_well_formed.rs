use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users", table = "people", schema = "", index(), unique = "name")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    #[rapidash(column(name), generated = true)]
    name: String,
}

fn main() {}
