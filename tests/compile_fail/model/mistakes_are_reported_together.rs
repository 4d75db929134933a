use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(index(nme))]
struct User {
    #[rapidash(uniqe)]
    name: String,
    #[rapidash(version)]
    revision: f64,
}

fn main() {}
