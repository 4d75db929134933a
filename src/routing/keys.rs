//! The layout of the library's keys: building them, and taking them apart.
//!
//! A key is `rd1:<namespace>:<kind>:`, and then a second-level key or `<salt>:<name>`. Either may
//! start with a route, `/set/shard/`, so that every process sends it to the same server.

use percent_encoding::percent_decode;

use crate::hot_keys::Source;
use crate::hot_keys::names::Name;
use crate::observe::Secrets;

/// The version of keys, of second-level entries and of the shared state.
pub(crate) const FORMAT: u32 = 1;

/// Ends the scope of a keyspace's failover copies. No escaped name holds it.
pub(crate) const FAILOVER: char = '!';

/// What a last-level key holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum ItemKind {
    OneOff = b'v',
    KeyspaceEntry = b'k',
    Tag = b't',
    Counter = b'c',
    Lock = b'l',
}

pub(crate) fn prefix(namespace: &str) -> String {
    format!("rd{FORMAT}:{namespace}:")
}

pub(crate) fn entry(prefix: &str, key: &str) -> String {
    [prefix, "r:", key].concat()
}

/// The salt keeps a key that leaves a server and comes back from finding its old value there.
pub(crate) fn item(prefix: &str, kind: ItemKind, salt: u64, name: &str) -> String {
    let mut key = String::with_capacity(prefix.len() + 19 + name.len());
    key.push_str(prefix);
    key.extend([kind as u8 as char, ':']);
    let digit = |at: usize| b"0123456789abcdef"[(salt >> (60 - 4 * at)) as usize & 15];
    key.push_str(str::from_utf8(&std::array::from_fn::<_, 16, _>(digit)).unwrap_or_default());
    key.push(':');
    key.push_str(name);
    key
}

pub(crate) fn generation(prefix: &str, keyspace: &str) -> String {
    format!("{prefix}g:{keyspace}")
}

/// What a name starts with to go to `set`.
pub(crate) fn route_to(set: &str) -> String {
    if set.is_empty() { String::new() } else { format!("/{set}//") }
}

/// A name's set, its shard if it has one, and the rest.
#[inline]
pub(super) fn split_route(name: &str) -> (&str, &str, &str) {
    let Some((set, rest)) = name.strip_prefix('/').and_then(|rest| rest.split_once('/')) else {
        return ("", "", name);
    };
    let (shard, rest) = rest.split_once('/').unwrap_or(("", rest));
    (set, shard, rest)
}

/// The key of an entry or a value, taken apart.
pub(super) struct ParsedKey<'a> {
    pub(super) source: Source,
    pub(super) set: &'a str,
    escaped: &'a str,
}

impl<'a> ParsedKey<'a> {
    /// `None` for locks, tags and the like.
    pub(super) fn new(key: &'a str) -> Option<Self> {
        let (source, name) = match after_prefix(key)?.split_once(':')? {
            ("r", name) => (Source::Rows, name),
            ("v", salted) => (Source::Value, salted.split_once(':')?.1),
            // Failover copies are read only when a loader fails.
            ("k", salted) if !salted.contains(FAILOVER) => {
                (Source::Keyspace, salted.split_once(':')?.1)
            }
            _ => return None,
        };
        let (set, _, escaped) = split_route(name);
        Some(Self { source, set, escaped })
    }

    /// As users know it.
    pub(super) fn name(&self) -> Name<'a> {
        Name { source: self.source, text: percent_decode(self.escaped.as_bytes()).into() }
    }
}

fn after_prefix(key: &str) -> Option<&str> {
    key.splitn(3, ':').nth(2)
}

/// A key as reports and logs give it.
pub(super) fn shown(key: &str, secrets: &Secrets) -> (Source, String) {
    let text = |escaped: &str| percent_decode(escaped.as_bytes()).decode_utf8_lossy().into_owned();
    match ParsedKey::new(key) {
        Some(key) if key.source == Source::Rows => (key.source, text(&secrets.mask(key.escaped))),
        Some(key) => (key.source, text(key.escaped)),
        None => (Source::Value, text(after_prefix(key).unwrap_or(key))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hot_keys::Keys;

    /// Builds of different releases must read each other's keys.
    #[test]
    fn routes_are_fixed() {
        for set in ["", "rows"] {
            assert_eq!(split_route(&(route_to(set) + "a:b")), (set, "", "a:b"));
        }
        assert_eq!(split_route("/rows/00ff/a:b"), ("rows", "00ff", "a:b"));
    }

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
            let allowed = stored.map(|key| keys.allow(&ParsedKey::new(key).unwrap().name()));
            assert_eq!(allowed, expected, "{keys:?}");
        }
        assert!(ParsedKey::new("rd1::l:00ff:a-lock").is_none());
    }
}
