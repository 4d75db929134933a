use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users", index(emial), unique(FullName), index(zzz))]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    email: String,
    #[rapidash(column = "FullName")]
    name: String,
}

fn main() {}
