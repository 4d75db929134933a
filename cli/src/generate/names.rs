//! Turns the database's names into identifiers that are valid and distinct.

use std::collections::HashSet;

use heck::{ToSnakeCase, ToUpperCamelCase};

const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref \
    return static struct trait true try type typeof unsafe unsized use virtual where while yield";

/// Keywords that have no raw form.
const PATH_KEYWORDS: [&str; 3] = ["crate", "self", "super"];

/// What the module names, and what its user would not expect it to shadow.
const TAKEN_TYPES: &str = "Self Option Some None Result Ok Err String Vec Box Clone Copy Debug Default \
    Eq PartialEq Hash Send Sync Sized Builder Cache Effects Field Keyspace Queryable Rapidash Transaction \
    Writes DateTime NaiveDate NaiveDateTime NaiveTime Utc Decimal Uuid";

/// The identifiers of one namespace.
#[derive(Default)]
pub(super) struct Scope(HashSet<String>);

impl Scope {
    pub(super) fn of_types() -> Self {
        Self(TAKEN_TYPES.split(' ').map(str::to_owned).collect())
    }

    /// A field's name, without `r#`. It is lower-case ASCII, so its column constant is distinct too.
    pub(super) fn field(&mut self, column: &str) -> String {
        let mut base = words(column, "column").to_snake_case();
        if PATH_KEYWORDS.contains(&&*base) {
            base.push('_');
        }
        self.claim(&base, "_", &[""])
    }

    /// A struct's name. It also takes that of the `New…` struct which the derive writes.
    pub(super) fn model(&mut self, table: &str) -> String {
        self.claim(&camel(table, "table", "Row"), "", &["", "New"])
    }

    pub(super) fn enumeration(&mut self, name: &str) -> String {
        self.claim(&camel(name, "enum", "Kind"), "", &[""])
    }

    pub(super) fn variant(&mut self, label: &str) -> String {
        let base = words(label, "value").to_upper_camel_case();
        self.claim(if base == "Self" { "SelfValue" } else { &base }, "", &[""])
    }

    fn claim(&mut self, base: &str, separator: &str, prefixes: &[&str]) -> String {
        let (mut name, mut number) = (base.to_owned(), 1);
        while prefixes.iter().any(|prefix| self.0.contains(&format!("{prefix}{name}"))) {
            number += 1;
            name = format!("{}{separator}{number}", base.trim_end_matches('_'));
        }
        self.0.extend(prefixes.iter().map(|prefix| format!("{prefix}{name}")));
        name
    }
}

/// A field's name as code spells it.
pub(super) fn raw(field: &str) -> String {
    let prefix = if KEYWORDS.split(' ').any(|keyword| keyword == field) { "r#" } else { "" };
    format!("{prefix}{field}")
}

fn camel(name: &str, lead: &str, suffix: &str) -> String {
    let name = words(name, lead).to_upper_camel_case();
    if TAKEN_TYPES.split(' ').any(|taken| taken == name) { name + suffix } else { name }
}

/// The ASCII letters and digits of `name`, after `lead` unless they start with a letter.
fn words(name: &str, lead: &str) -> String {
    let words = name.replace(|c: char| !c.is_ascii_alphanumeric(), " ");
    match words.trim_start().starts_with(|c: char| c.is_ascii_alphabetic()) {
        true => words,
        false => format!("{lead} {words}"),
    }
}
