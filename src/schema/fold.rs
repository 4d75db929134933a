//! Brings text to the form in which equal values are the same bytes.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fold {
    Exact,
    TrimSpaces,
    AsciiCase,
    /// By PostgreSQL's `lower`, as `citext` does.
    Lowercase,
    /// By MySQL's `WEIGHT_STRING`, less trailing `padding`.
    Weights {
        collation: String,
        padding: Vec<u8>,
    },
}

impl Fold {
    /// Whether writers have the server fold the value. That is exact for every character, so an
    /// entry is invalidated even by text that no reader could have folded.
    pub(crate) fn on_server(&self) -> bool {
        matches!(self, Self::Lowercase | Self::Weights { .. })
    }

    pub(crate) fn padding(&self) -> &[u8] {
        match self {
            Self::TrimSpaces => b" ",
            Self::Weights { padding, .. } => padding,
            _ => b"",
        }
    }

    /// The part of the folding that is done in process.
    pub(crate) fn apply<'a>(&self, mut bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if *self == Self::AsciiCase {
            return bytes.to_ascii_lowercase().into();
        }
        let padding = self.padding();
        while let Some(rest) = bytes.strip_suffix(padding).filter(|_| !padding.is_empty()) {
            bytes = rest;
        }
        bytes.into()
    }
}
