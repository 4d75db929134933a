use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
struct User {
    #[rapidash(primary_key)]
    id: i64,
}

fn main() {}
