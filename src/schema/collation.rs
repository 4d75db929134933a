//! Text equality and order as a server has them.

use std::cmp::Ordering;
use std::sync::Arc;

use smallvec::SmallVec;

use super::fold::Fold;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Collation {
    Binary,
    /// Trailing spaces are cut: PostgreSQL's `char(n)` and SQLite's `RTRIM`.
    TrimSpaces,
    /// The shorter text is padded with spaces, which sorts `"a\t"` before `"a"`: MySQL's `_bin`.
    PadSpaces,
    /// SQLite's `NOCASE`.
    AsciiCase,
    Weights(Arc<Weights>),
    /// An enum's labels, in declaration order.
    Labels(Arc<[String]>),
}

impl Collation {
    /// `None` when either text holds something that was not learned from the server.
    pub(crate) fn compare(&self, a: &str, b: &str) -> Option<Ordering> {
        Some(match self {
            Self::Binary => a.cmp(b),
            Self::TrimSpaces => a.trim_end_matches(' ').cmp(b.trim_end_matches(' ')),
            Self::PadSpaces => compare_padded(a.as_bytes(), b.as_bytes(), b" "),
            Self::AsciiCase => {
                let lower = |byte: u8| byte.to_ascii_lowercase();
                a.bytes().map(lower).cmp(b.bytes().map(lower))
            }
            Self::Weights(weights) => {
                compare_padded(&weights.of(a)?, &weights.of(b)?, weights.fold.padding())
            }
            Self::Labels(labels) => {
                let rank = |text| labels.iter().position(|label| label == text);
                rank(a)?.cmp(&rank(b)?)
            }
        })
    }

    /// Whether `compare` has an answer for this text.
    pub(crate) fn knows(&self, text: &str) -> bool {
        match self {
            Self::Weights(weights) => text.chars().all(|c| weights.of_char(c).is_some()),
            Self::Labels(labels) => labels.iter().any(|label| label == text),
            _ => true,
        }
    }

    /// How equal texts are brought to one cache key.
    pub(crate) fn fold(&self) -> Fold {
        match self {
            Self::Binary | Self::Labels(_) => Fold::Exact,
            Self::TrimSpaces | Self::PadSpaces => Fold::TrimSpaces,
            Self::AsciiCase => Fold::AsciiCase,
            Self::Weights(weights) => weights.fold.clone(),
        }
    }

    /// A number whose order never contradicts `compare`, though different texts may share one.
    pub(crate) fn sort_prefix(&self, text: &str) -> Option<u64> {
        match self {
            Self::Binary => Some(prefix_of(text.as_bytes(), b"")),
            Self::PadSpaces => Some(prefix_of(text.as_bytes(), b" ")),
            Self::Weights(weights) => Some(prefix_of(&weights.of(text)?, weights.fold.padding())),
            _ => None,
        }
    }

    /// Bytes that are the same for exactly the texts that compare equal.
    pub(crate) fn equality_bytes(&self, text: &str) -> Option<Folded> {
        Some(match self {
            Self::Weights(weights) => weights.fold.apply(&weights.of(text)?).as_ref().into(),
            _ => self.fold().apply(text.as_bytes()).as_ref().into(),
        })
    }
}

/// The first eight bytes, padded, as a big-endian number.
pub(crate) fn prefix_of(bytes: &[u8], padding: &[u8]) -> u64 {
    let mut padded = bytes.iter().chain(padding.iter().cycle()).copied();
    u64::from_be_bytes(std::array::from_fn(|_| padded.next().unwrap_or(0)))
}

fn compare_padded(a: &[u8], b: &[u8], padding: &[u8]) -> Ordering {
    if padding.is_empty() {
        return a.cmp(b);
    }
    let shared = a.len().min(b.len());
    let against_padding = |rest: &[u8]| rest.iter().cmp(padding.iter().cycle().take(rest.len()));
    a[..shared]
        .cmp(&b[..shared])
        .then_with(|| against_padding(&a[shared..]))
        .then_with(|| against_padding(&b[shared..]).reverse())
}

pub(crate) type Folded = SmallVec<[u8; 96]>;

/// The bytes that a server compares in place of each character, as it reported them.
#[derive(PartialEq, Eq)]
pub(crate) struct Weights {
    fold: Fold,
    /// By code point: an offset into `bytes` in the high 24 bits, and a length in the low 8.
    spans: Vec<u32>,
    bytes: Vec<u8>,
}

impl Weights {
    const UNKNOWN: u32 = u32::MAX;

    pub(crate) fn new(fold: Fold) -> Self {
        Self { fold, spans: Vec::new(), bytes: Vec::new() }
    }

    pub(crate) fn learn(&mut self, c: char, weight: &[u8]) {
        let (Ok(offset @ ..0x00ff_ffff), Ok(len)) =
            (u32::try_from(self.bytes.len()), u8::try_from(weight.len()))
        else {
            return;
        };
        if self.spans.len() <= c as usize {
            self.spans.resize(c as usize + 1, Self::UNKNOWN);
        }
        self.spans[c as usize] = offset << 8 | u32::from(len);
        self.bytes.extend_from_slice(weight);
    }

    fn of_char(&self, c: char) -> Option<&[u8]> {
        let span = *self.spans.get(c as usize).filter(|&&span| span != Self::UNKNOWN)? as usize;
        self.bytes.get(span >> 8..(span >> 8) + (span & 0xff))
    }

    pub(crate) fn of(&self, text: &str) -> Option<Folded> {
        let mut weights = Folded::new();
        for c in text.chars() {
            weights.extend_from_slice(self.of_char(c)?);
        }
        Some(weights)
    }
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.fold.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_sorts_control_characters_before_the_end_of_text() {
        assert_eq!(Collation::PadSpaces.compare("a\t", "a"), Some(Ordering::Less));
        assert_eq!(Collation::TrimSpaces.compare("a\t", "a"), Some(Ordering::Greater));
        assert_eq!(Collation::PadSpaces.compare("a", "a  "), Some(Ordering::Equal));
        assert_eq!(Collation::PadSpaces.compare("a", "a b"), Some(Ordering::Less));
    }

    #[test]
    fn a_character_that_was_not_learned_has_no_answer() {
        let mut weights = Weights::new(Fold::Lowercase);
        weights.learn('A', b"a");
        weights.learn('a', b"a");
        let collation = Collation::Weights(weights.into());
        assert_eq!(collation.compare("Aa", "aA"), Some(Ordering::Equal));
        assert_eq!(collation.compare("Aa", "aB"), None);
        assert!(!collation.knows("é"));
    }
}
