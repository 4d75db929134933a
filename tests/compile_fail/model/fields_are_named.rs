use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users")]
struct User(i64, String);

fn main() {}
