//! A value such as applications cache: a list of small structs, with text that compresses a little.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Page {
    pub(crate) key: u32,
    lines: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Line {
    id: u64,
    score: f64,
    title: String,
}

/// What a line takes as MessagePack.
pub(crate) const LINE_BYTES: usize = 100;

impl Page {
    /// The same for the same key. It takes about `bytes` as MessagePack.
    pub(crate) fn new(key: u32, bytes: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(key.into());
        let line = |_| {
            let mut title = String::new();
            while title.len() < 60 {
                // Words from a vocabulary of a thousand.
                let mut word = fastrand::Rng::with_seed(random.u64(..1000));
                title.extend((0..word.usize(3..9)).map(|_| word.lowercase()).chain([' ']));
            }
            Line { id: random.u64(..), score: random.f64(), title }
        };
        Self { key, lines: (0..bytes / LINE_BYTES).map(line).collect() }
    }
}
