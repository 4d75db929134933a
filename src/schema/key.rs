//! Cache keys for index entries. Values that the database holds equal share a key.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Value;
use super::compare::{as_integer, decimal_parts};
use super::fold::Fold;
use super::sql_type::{Class, SqlType};
use crate::ids::IndexId;

/// Keys longer than this are hashed, which leaves room for the namespace before them.
const MAX_PLAIN: usize = 200;

/// Separators, Redis's `{}` hash tags and everything that Memcached refuses are escaped.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.').remove(b'@');

/// All that a writer needs to compute a column's part of a key, even if its struct lacks the column.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyColumn {
    pub(crate) name: String,
    pub(crate) class: Class,
    pub(crate) fold: Fold,
}

impl KeyColumn {
    /// The type of the expression that selects this column for a key.
    pub(crate) fn selected_type(&self) -> SqlType {
        if self.fold.on_server() { SqlType::BYTES } else { SqlType::of(self.class) }
    }
}

/// Where an index's entries go. It is part of the index's identity, so that a build which routes a
/// table anew declares new indexes, and writers mark both the old and the new.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) set: String,
    /// The position of the column whose value alone picks the server.
    pub(crate) shard: Option<usize>,
}

impl Route {
    pub(crate) fn is_plain(&self) -> bool {
        self.set.is_empty() && self.shard.is_none()
    }
}

/// A cached index. One with no columns stands for the whole table, as the first level holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct IndexSpec {
    pub(crate) id: IndexId,
    pub(crate) table: String,
    pub(crate) columns: Vec<KeyColumn>,
    pub(crate) route: Route,
    prefix: String,
}

impl IndexSpec {
    pub(crate) fn new(table: &str, columns: Vec<KeyColumn>) -> Self {
        Self::routed(table, columns, Route::default())
    }

    pub(crate) fn routed(table: &str, columns: Vec<KeyColumn>, route: Route) -> Self {
        let mut prefix = if route.is_plain() { String::new() } else { format!("/{}//", route.set) };
        push_escaped(&mut prefix, table.as_bytes());
        for (i, column) in columns.iter().enumerate() {
            prefix.push(if i == 0 { ':' } else { ',' });
            push_escaped(&mut prefix, column.name.as_bytes());
        }
        let id = xxhash_rust::xxh3::xxh3_64(format!("{table:?}{columns:?}{route:?}").as_bytes());
        Self { id: IndexId(id), table: table.to_owned(), columns, route, prefix }
    }

    /// The key of the entry for `values`, which are as [`KeyColumn::selected_type`] describes.
    pub(crate) fn key<'a, 'v: 'a>(
        &self,
        values: impl IntoIterator<Item = &'a Value<'v>>,
    ) -> String {
        let mut key = String::with_capacity(self.prefix.len() + 24);
        key.push_str(&self.prefix);
        for (position, (column, value)) in self.columns.iter().zip(values).enumerate() {
            key.push(':');
            let start = key.len();
            push_value(&mut key, value, &column.fold);
            if self.route.shard == Some(position) {
                let shard = xxhash_rust::xxh3::xxh3_64(&key.as_bytes()[start..]);
                key.insert_str(self.route.set.len() + 2, &format!("{shard:016x}"));
            }
        }
        shortened(key)
    }

    /// Whether [`key`](Self::key) may have made this key. It goes by the table and columns alone,
    /// of which a hashed key may keep only the start.
    pub(crate) fn may_have(&self, key: &str) -> bool {
        fn unrouted(key: &str) -> &str {
            key.rsplit('/').next().unwrap_or(key)
        }
        let (own, key) = (unrouted(&self.prefix), unrouted(key));
        key.strip_prefix(own).is_some_and(|values| values.starts_with(':'))
            || key.split_once('#').is_some_and(|(start, _)| own.starts_with(start))
    }
}

fn push_value(key: &mut String, value: &Value<'_>, fold: &Fold) {
    // Writing to a `String` cannot fail.
    let _ = match value {
        Value::Int(n) => key.write_str(itoa::Buffer::new().format(*n)),
        Value::BigUint(n) => write!(key, "{n}"),
        Value::Float(x) => match as_integer(*x) {
            Some(n) => write!(key, "{n}"),
            None => write!(key, "f{x:e}"),
        },
        Value::Decimal(text) => match decimal_parts(text) {
            Some((true, whole, fraction)) => write!(key, "d-{whole}.{fraction}"),
            Some((false, whole, fraction)) => write!(key, "d{whole}.{fraction}"),
            None => write!(key, "d{}", percent_encode(text.as_bytes(), ESCAPED)),
        },
        Value::Time(time) => write!(key, "t{}.{}", time.seconds, time.nanos),
        Value::Text(text) => {
            write!(key, "'{}", percent_encode(&fold.apply(text.as_bytes()), ESCAPED))
        }
        Value::Bytes(bytes) if fold.on_server() => {
            write!(key, "w{}", percent_encode(&fold.apply(bytes), ESCAPED))
        }
        Value::Bytes(bytes) => write!(key, "x{}", percent_encode(bytes, ESCAPED)),
        // No index is on an array, and invalid values are refused before they get here.
        Value::Null | Value::Array(_) | Value::Invalid(_) => key.write_char('~'),
    };
}

pub(crate) fn push_escaped(key: &mut String, text: &[u8]) {
    key.extend(percent_encode(text, ESCAPED));
}

/// Users choose key values, so a long key takes a hash that they cannot make collide.
pub(crate) fn shortened(mut key: String) -> String {
    if key.len() > MAX_PLAIN {
        let digest = Sha256::digest(key.as_bytes());
        key.truncate(64);
        key.push('#');
        for byte in digest {
            let _ = write!(key, "{byte:02x}");
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(fold: &Fold, values: &[Value<'_>]) -> String {
        let column =
            |name: &str| KeyColumn { name: name.into(), class: Class::Text, fold: fold.clone() };
        IndexSpec::new("app.users", vec![column("a"), column("b")]).key(values)
    }

    /// Builds of different releases must agree on keys, or they would miss each other's entries.
    #[test]
    fn the_format_is_fixed() {
        let values = [Value::Int(-7), Value::Text("a b:{c}".into())];
        assert_eq!(key(&Fold::Exact, &values), "app.users:a,b:-7:'a%20b%3A%7Bc%7D");
        let values = [Value::Null, Value::Decimal("01.010".into())];
        assert_eq!(key(&Fold::Exact, &values), "app.users:a,b:~:d1.01");
    }

    #[test]
    fn an_index_knows_its_keys_even_when_they_are_cut_within_its_name() {
        let column = KeyColumn { name: "a".into(), class: Class::Text, fold: Fold::Exact };
        let index = |table: &str| IndexSpec::new(table, vec![column.clone()]);
        let (short, long) = (index("app.t"), index(&"t".repeat(70)));
        for value in ["x".to_owned(), "x".repeat(300)].map(|text| [Value::Text(text.into())]) {
            assert!(short.may_have(&short.key(&value)) && long.may_have(&long.key(&value)));
            assert!(!short.may_have(&long.key(&value)) && !long.may_have(&short.key(&value)));
        }
        assert!(!short.may_have("app.t:a,b:1:2"));
    }

    #[test]
    fn equal_values_share_a_key_and_others_do_not() {
        let text = |text: &str| [Value::Text(text.to_owned().into())];
        assert_eq!(key(&Fold::AsciiCase, &text("Ab")), key(&Fold::AsciiCase, &text("aB")));
        assert_eq!(key(&Fold::TrimSpaces, &text("a  ")), key(&Fold::TrimSpaces, &text("a")));
        assert_eq!(key(&Fold::Exact, &[Value::Float(-0.0)]), key(&Fold::Exact, &[Value::Int(0)]));
        assert_ne!(key(&Fold::Exact, &text("1")), key(&Fold::Exact, &[Value::Int(1)]));
        let long = |last| key(&Fold::Exact, &text(&format!("{}{last}", "é".repeat(300))));
        assert_ne!(long('a'), long('b'));
        assert!(long('a').len() <= MAX_PLAIN);
    }
}
