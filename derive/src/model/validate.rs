//! The rules that span several attributes. Those that depend on types are checked by the compiler,
//! in the expansion.

use syn::Meta;
use syn::ext::IdentExt;

use super::parse::{Model, Role};
use crate::attribute::FieldList;
use crate::errors::{Errors, suggest};

/// The longest tuple that the library takes as a key.
const MAX_KEY_FIELDS: usize = 8;

pub(super) struct Index {
    pub(super) fields: Vec<usize>,
    pub(super) unique: bool,
}

/// Returns the primary key, then the other indexes.
pub(super) fn model(model: &Model<'_>, errors: &mut Errors) -> Vec<Index> {
    let key = primary_key(model, errors);
    columns(model, errors);
    version(model, &key, errors);
    indexes(model, key, errors)
}

fn primary_key(model: &Model<'_>, errors: &mut Errors) -> Vec<usize> {
    let marked = model.fields.iter().enumerate().filter(|(_, field)| field.primary_key.is_some());
    let mut key: Vec<_> = marked.map(|(position, _)| position).collect();
    for list in &model.key_lists {
        if key.is_empty() {
            key = resolve(model, list, errors).unwrap_or_default();
        } else {
            let message = "the primary key is declared twice; \
                           either mark its fields or list them once on the struct";
            errors.at(&list.entry, message);
        }
    }
    if let Some(&extra) = key.get(MAX_KEY_FIELDS) {
        let message = format!(
            "a primary key has at most {MAX_KEY_FIELDS} fields; \
             use a shorter key, and declare these as `unique(…)`"
        );
        errors.at(model.fields[extra].ident, message);
    }
    key
}

fn columns(model: &Model<'_>, errors: &mut Errors) {
    for (position, field) in model.fields.iter().enumerate() {
        if let Some(first) = model.fields[..position].iter().find(|f| f.column == field.column) {
            let message = format!(
                "`{}` and `{}` both map the column `{}`; remove one, or change its `column`",
                first.name, field.name, field.column
            );
            errors.at(field.ident, message);
        }
    }
}

fn version(model: &Model<'_>, key: &[usize], errors: &mut Errors) {
    let mut first = None;
    for (position, field) in model.fields.iter().enumerate() {
        if field.role != Role::Version {
            continue;
        }
        if key.contains(&position) {
            let message = "a `version` changes on every update, so it cannot be in the primary \
                           key; give it a column of its own";
            errors.at(field.ident, message);
        }
        match first {
            None => first = Some(&field.name),
            Some(first) => {
                errors
                    .at(field.ident, format!("`{first}` is already the `version`; keep only one"));
            }
        }
    }
}

fn indexes(model: &Model<'_>, key: Vec<usize>, errors: &mut Errors) -> Vec<Index> {
    let mut declared: Vec<(&Meta, Index)> = Vec::new();
    // Unique ones come first, so that a repeat is reported at the weaker declaration.
    for (unique, lists) in [(true, &model.uniques), (false, &model.indexes)] {
        for (position, field) in model.fields.iter().enumerate() {
            let flag = if unique { &field.unique } else { &field.index };
            declared.extend(flag.iter().map(|f| (f, Index { fields: vec![position], unique })));
        }
        for list in lists {
            let fields = resolve(model, list, errors);
            declared.extend(fields.map(|fields| (&list.entry, Index { fields, unique })));
        }
    }
    let mut indexes = vec![Index { fields: key, unique: true }];
    for (entry, index) in declared {
        match indexes.iter().position(|earlier| earlier.fields == index.fields) {
            None => indexes.push(index),
            Some(0) => errors.at(entry, "this index repeats the primary key; remove it"),
            Some(_) => errors.at(entry, "this index repeats another on the same fields; remove it"),
        }
    }
    indexes
}

/// The positions of the listed fields, if every name is right.
fn resolve(model: &Model<'_>, list: &FieldList, errors: &mut Errors) -> Option<Vec<usize>> {
    let known: Vec<_> = model.fields.iter().map(|field| field.name.as_str()).collect();
    let mut positions = Vec::new();
    for ident in &list.names {
        let name = ident.unraw().to_string();
        match known.iter().position(|field| *field == name) {
            Some(position) if positions.contains(&position) => {
                errors.at(ident, format!("`{name}` is listed twice; remove one"));
            }
            Some(position) => positions.push(position),
            None => {
                let fix = match model.fields.iter().find(|field| field.column == name) {
                    Some(field) => format!("name that column by its field, `{}`", field.name),
                    None => suggest(&name, &known),
                };
                errors.at(ident, format!("there is no field `{name}`; {fix}"));
            }
        }
    }
    (positions.len() == list.names.len()).then_some(positions)
}
