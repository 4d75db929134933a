//! Reads the entries of `#[rapidash(…)]` and `#[sqlx(…)]`.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, LitStr, Meta, Token};

use crate::errors::{Errors, suggest};

/// The entries of every attribute of one name on one item.
pub(crate) struct Entries(Vec<Meta>);

/// An entry that names fields, such as `unique(a, b)`.
pub(crate) struct FieldList {
    pub(crate) entry: Meta,
    pub(crate) names: Vec<Ident>,
}

impl Entries {
    /// The `#[rapidash(…)]` entries on `place`, whose keys must be among `known`.
    pub(crate) fn ours(
        attributes: &[Attribute],
        place: &str,
        known: &[&str],
        errors: &mut Errors,
    ) -> Self {
        let entries = Self::of("rapidash", attributes, errors);
        for path in entries.0.iter().map(Meta::path) {
            let key = path.to_token_stream().to_string();
            if !known.contains(&key.as_str()) {
                let fix = if known.is_empty() { "remove it".into() } else { suggest(&key, known) };
                errors.at(path, format!("unknown attribute `{key}` on {place}; {fix}"));
            }
        }
        entries
    }

    /// The entries of the attribute called `name`, whatever their keys.
    pub(crate) fn of(name: &str, attributes: &[Attribute], errors: &mut Errors) -> Self {
        let named = attributes.iter().filter(|attribute| attribute.path().is_ident(name));
        Self(named.flat_map(|attribute| nested(&attribute.meta, errors)).collect())
    }

    pub(crate) fn all(&self, key: &str) -> impl Iterator<Item = &Meta> {
        self.0.iter().filter(move |entry| entry.path().is_ident(key))
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.all(key).next().is_some()
    }

    fn once(&self, key: &str, errors: &mut Errors) -> Option<&Meta> {
        for repeat in self.all(key).skip(1) {
            errors.at(repeat, format!("`{key}` is given twice; remove one"));
        }
        self.all(key).next()
    }

    /// An entry of the form `key`.
    pub(crate) fn flag(&self, key: &str, errors: &mut Errors) -> Option<Meta> {
        let entry = self.once(key, errors)?;
        if !matches!(entry, Meta::Path(_)) {
            errors.at(entry, format!("`{key}` takes no value here; write just `{key}`"));
        }
        Some(entry.clone())
    }

    /// An entry of the form `key = "text"`.
    pub(crate) fn text(&self, key: &str, errors: &mut Errors) -> Option<LitStr> {
        let entry = self.once(key, errors)?;
        // Parsed again, since a literal that a macro passed in comes wrapped in a group.
        if let Meta::NameValue(pair) = entry
            && let Ok(text) = syn::parse2(quote::ToTokens::to_token_stream(&pair.value))
        {
            return Some(text);
        }
        errors.at(entry, format!("`{key}` takes a string; write `{key} = \"…\"`"));
        None
    }

    /// The same, for the name of something in the database.
    pub(crate) fn name(&self, key: &str, errors: &mut Errors) -> Option<String> {
        let text = self.text(key, errors)?;
        if text.value().is_empty() {
            errors.at(&text, format!("`{key}` is empty; give the name that the database uses"));
        }
        Some(text.value())
    }

    /// The entries of the form `key(a, b)`.
    pub(crate) fn field_lists(&self, key: &str, errors: &mut Errors) -> Vec<FieldList> {
        let mut lists = Vec::new();
        for entry in self.all(key) {
            match entry.require_list().and_then(|list| list.parse_args_with(names)) {
                Ok(names) if !names.is_empty() => {
                    lists.push(FieldList { entry: entry.clone(), names });
                }
                _ => errors.at(entry, format!("`{key}` takes field names; write `{key}(a, b)`")),
            }
        }
        lists
    }

    /// The attributes inside the entries of the form `key(attribute, …)`.
    pub(crate) fn attributes(&self, key: &str, errors: &mut Errors) -> Vec<Meta> {
        self.all(key).flat_map(|entry| nested(entry, errors)).collect()
    }
}

fn nested(meta: &Meta, errors: &mut Errors) -> Punctuated<Meta, Token![,]> {
    let parsed = meta.require_list().and_then(|l| l.parse_args_with(Punctuated::parse_terminated));
    errors.keep(parsed).unwrap_or_default()
}

// Keywords are accepted, so that `index(type)` finds the field `r#type`.
fn names(input: ParseStream<'_>) -> syn::Result<Vec<Ident>> {
    Ok(input.parse_terminated(Ident::parse_any, Token![,])?.into_iter().collect())
}
