use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users")]
struct User<T> {
    #[rapidash(primary_key)]
    id: T,
}

fn main() {}
