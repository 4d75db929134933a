use rapidash::Field;

#[derive(Field)]
struct Point(i32, i32);

fn main() {}
