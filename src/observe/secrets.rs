//! Keeps the values of secret columns out of the keys that are shown.

use std::borrow::Cow;
use std::collections::HashMap;

use percent_encoding::percent_decode_str;

pub(super) const MASK: &str = "<secret>";

/// Whether each mapped column is secret, by table. One that this build does not map may be another's secret.
#[derive(Debug, Default)]
pub(crate) struct Secrets(HashMap<String, HashMap<String, bool>>);

impl Secrets {
    pub(crate) fn declare(&mut self, table: String, column: &str, secret: bool) {
        *self.0.entry(table).or_default().entry(column.to_owned()).or_default() |= secret;
    }

    pub(crate) fn is_public(&self, table: &str, column: &str) -> bool {
        self.0.get(table).and_then(|columns| columns.get(column)) == Some(&false)
    }

    pub(crate) fn is_secret(&self, table: &str, column: &str) -> bool {
        self.0.get(table).and_then(|columns| columns.get(column)) == Some(&true)
    }

    pub(super) fn any(&self) -> bool {
        self.0.values().flat_map(HashMap::values).any(|&secret| secret)
    }

    /// A second-level key, which is `table:columns:value:value…` after any route, less its secrets.
    pub(crate) fn mask<'a>(&self, key: &'a str) -> Cow<'a, str> {
        // A route has the hash of a value.
        let bare = key.rsplit('/').next().unwrap_or(key);
        let (plain, hashed) =
            bare.split_once('#').map_or((bare, false), |(plain, _)| (plain, true));
        let decoded = |name| percent_decode_str(name).decode_utf8_lossy();
        let mut parts = plain.split(':');
        let (table, columns) = (parts.next().unwrap_or(""), parts.next().unwrap_or(""));
        let is_public = |column| self.is_public(&decoded(table), &decoded(column));
        // A hashed key may end within its columns.
        let mut values = parts.peekable();
        if columns.split(',').all(is_public) && (!hashed || values.peek().is_some()) {
            return key.into();
        }
        let mut masked = format!("{table}:{columns}");
        for column in columns.split(',') {
            masked.push(':');
            masked.push_str(values.next().filter(|_| is_public(column)).unwrap_or(MASK));
        }
        masked.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_columns_known_to_be_public_show() {
        let mut secrets = Secrets::default();
        for (column, secret) in
            [("id", false), ("first name", false), ("token", true), ("token", false)]
        {
            secrets.declare("app.users".to_owned(), column, secret);
        }
        for (key, shown) in [
            ("app.users:id:7", "app.users:id:7"),
            ("app.users:first%20name:'Al#00ff", "app.users:first%20name:'Al#00ff"),
            ("app.users:token:'abc", "app.users:token:<secret>"),
            ("/rows/00ff/app.users:id,token:7:'abc", "app.users:id,token:7:<secret>"),
            ("app.users:token,id:'abc#00ff", "app.users:token,id:<secret>:<secret>"),
            ("app.users:id#00ff", "app.users:id:<secret>"),
            ("app.posts:id:7", "app.posts:id:<secret>"),
        ] {
            assert_eq!(secrets.mask(key), shown);
        }
    }
}
