use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users")]
enum User {
    Guest,
}

fn main() {}
