//! The `rapidash` command.

fn main() {}
