//! Keys as users name them, and the allow-lists that match them.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::{Keys, Source};
use crate::observe::Secrets;

pub(crate) struct Name<'a> {
    pub(crate) source: Source,
    pub(crate) text: Cow<'a, [u8]>,
    /// Its server set.
    pub(crate) set: &'a str,
    escaped: &'a [u8],
}

impl<'a> Name<'a> {
    pub(crate) fn plain(key: &'a [u8]) -> Self {
        Self { source: Source::Value, text: key.into(), set: "", escaped: key }
    }

    /// The name in a key of the library's own, which is `rd1:<prefix>:<kind>:` and then either a
    /// second-level key or `<salt>:<name>`. `None` for locks, tags and the like.
    pub(crate) fn stored(key: &'a [u8]) -> Option<Self> {
        let rest = after_colon(after_colon(key)?)?;
        let (source, text) = match rest.split_at_checked(2)? {
            (b"r:", text) => (Source::Rows, text),
            (b"v:", salted) => (Source::Value, after_colon(salted)?),
            // Failover copies are read only when a loader fails.
            (b"k:", salted) if !salted.contains(&b'!') => (Source::Keyspace, after_colon(salted)?),
            _ => return None,
        };
        // A route, `/set/shard/`, is no part of the name.
        let mut parts = text.splitn(4, |&byte| byte == b'/');
        let (set, text) = match std::array::from_fn(|_| parts.next()) {
            [Some(b""), Some(set), Some(_), Some(text)] => (str::from_utf8(set).ok()?, text),
            _ => ("", text),
        };
        Some(Self { source, text: percent_decode(text).into(), set, escaped: text })
    }
}

/// A key of the library's own, as reports and logs give it.
pub(crate) fn shown(key: &[u8], secrets: &Secrets) -> (Source, String) {
    let text = |escaped: &[u8]| percent_decode(escaped).decode_utf8_lossy().into_owned();
    match Name::stored(key) {
        Some(Name { source: Source::Rows, escaped, .. }) => {
            (Source::Rows, text(secrets.mask(&String::from_utf8_lossy(escaped)).as_bytes()))
        }
        Some(name) => (name.source, text(name.escaped)),
        None => (Source::Value, text(after_colon(key).and_then(after_colon).unwrap_or(key))),
    }
}

fn after_colon(text: &[u8]) -> Option<&[u8]> {
    text.splitn(2, |&byte| byte == b':').nth(1)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_allow_list_takes_only_its_own_keys() {
        let stored = [
            "rd1:0a:r:/rows/00ff/app.users:id:1",
            "rd1:0a:r:app.users_old:id:1",
            "rd1::v:00ff:ranks%3Aeu",
            "rd1::k:00ff:/values//ranks:eu%20west",
        ];
        let cases = [
            (Keys::table("users"), [true, false, false, false]),
            (Keys::table("app.users"), [true, false, false, false]),
            (Keys::rows("*:id:?"), [true, true, false, false]),
            (Keys::pattern("*"), [false, false, true, true]),
            (Keys::pattern("r*s:*e*t"), [false, false, false, true]),
            (Keys::pattern("ranks:e"), [false; 4]),
            (Keys::key("ranks:eu"), [false, false, true, false]),
            (Keys::keyspace("ranks"), [false, false, false, true]),
        ];
        for (keys, expected) in cases {
            let allowed = stored.map(|key| keys.allow(&Name::stored(key.as_bytes()).unwrap()));
            assert_eq!(allowed, expected, "{keys:?}");
        }
        assert!(Name::stored(b"rd1::l:00ff:a-lock").is_none());
    }
}
