//! Keys as users name them, and the allow-lists that match them.

use std::borrow::Cow;

use super::options::Keys;
use super::report::Source;

pub(crate) struct Name<'a> {
    pub(crate) source: Source,
    pub(crate) text: Cow<'a, [u8]>,
}

impl<'a> Name<'a> {
    pub(crate) fn plain(key: &'a [u8]) -> Self {
        Self { source: Source::Value, text: key.into() }
    }
}

impl Keys {
    pub(crate) fn allow(&self, name: &Name<'_>) -> bool {
        let text = &*name.text;
        let within = |text: &[u8], scope: &str| {
            text.strip_prefix(scope.as_bytes()).is_some_and(|rest| rest.starts_with(b":"))
        };
        match (self, name.source) {
            (Self::Table(table), Source::Rows) => {
                let unqualified = text.splitn(2, |&byte| byte == b'.').nth(1);
                within(text, table) || unqualified.is_some_and(|text| within(text, table))
            }
            (Self::Rows(pattern), Source::Rows) => glob(pattern.as_bytes(), text),
            (Self::Table(_) | Self::Rows(_), _) | (_, Source::Rows) => false,
            (Self::Key(key), _) => key.as_bytes() == text,
            (Self::Pattern(pattern), _) => glob(pattern.as_bytes(), text),
            (Self::Keyspace(keyspace), source) => {
                source == Source::Keyspace && within(text, keyspace)
            }
        }
    }
}

/// Only the last `*` is ever retried, so no pattern takes exponential time.
pub(crate) fn glob(pattern: &[u8], text: &[u8]) -> bool {
    let (mut in_pattern, mut in_text, mut retry) = (0, 0, None);
    while in_text < text.len() {
        match (pattern.get(in_pattern), retry) {
            (Some(b'*'), _) => {
                in_pattern += 1;
                retry = Some((in_pattern, in_text));
            }
            (Some(&byte), _) if byte == b'?' || byte == text[in_text] => {
                (in_pattern, in_text) = (in_pattern + 1, in_text + 1);
            }
            (_, Some((after_star, from))) => {
                (in_pattern, in_text) = (after_star, from + 1);
                retry = Some((in_pattern, in_text));
            }
            (_, None) => return false,
        }
    }
    pattern[in_pattern..].iter().all(|&byte| byte == b'*')
}
