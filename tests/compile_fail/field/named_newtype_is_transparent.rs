use rapidash::Field;

#[derive(Field)]
struct Email {
    address: String,
}

fn main() {}
