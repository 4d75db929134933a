use rapidash::Field;

#[derive(Field)]
enum Term {
    Fall,
    #[rapidash(rename = "Fall")]
    Autumn,
}

fn main() {}
