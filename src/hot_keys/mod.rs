//! Finds the keys that are read most, and keeps them from overloading their servers.

mod options;

pub use options::{HotKeyOptions, Keys, LocalCopy};
