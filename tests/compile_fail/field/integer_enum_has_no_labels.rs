use rapidash::Field;

#[derive(Field)]
#[repr(i32)]
enum Level {
    #[rapidash(rename = "low")]
    Low,
}

fn main() {}
