use rapidash::Field;

#[derive(Field)]
#[repr(usize)]
enum Level {
    Low,
}

fn main() {}
