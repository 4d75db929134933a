use rapidash::Field;

#[derive(Field)]
enum Never {}

fn main() {}
