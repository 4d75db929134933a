use rapidash::Field;

#[derive(Field)]
enum Shape {
    Dot,
    Circle(f64),
}

fn main() {}
