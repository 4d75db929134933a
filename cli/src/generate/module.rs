//! Puts the structs into one module, with what it needs and a function that registers them.

use rapidash::__admin::Table;
use serde::Serialize;

use super::fields::Types;
use super::structs;

/// A feature of the library, the crate whose types it maps, and those types.
const CRATES: [(&str, &str, &[&str]); 4] = [
    ("chrono", "chrono", &["DateTime", "NaiveDate", "NaiveDateTime", "NaiveTime", "Utc"]),
    ("decimal", "rust_decimal", &["Decimal"]),
    ("json", "serde_json", &["serde_json::Value"]),
    ("uuid", "uuid", &["Uuid"]),
];

#[derive(Serialize)]
pub(super) struct Module {
    /// Of `rapidash-orm`.
    features: Vec<&'static str>,
    crates: Vec<&'static str>,
    /// The names of those that are registered.
    structs: Vec<String>,
    pub(super) code: String,
}

/// `database` is sqlx's name for it.
pub(super) fn write(tables: &[Table], database: &str) -> Module {
    let (feature, backend) = match database {
        "MySQL" => ("mysql", "MySql"),
        "PostgreSQL" => ("postgres", "Postgres"),
        _ => ("sqlite", "Sqlite"),
    };
    let mut types = Types::new();
    // Before any enum, and shortest first, so that `new_users` gives way to the `NewUsers` of `users`.
    let (mut order, mut names) =
        (Vec::from_iter(0..tables.len()), vec![String::new(); tables.len()]);
    order.sort_by_key(|&at| tables[at].name.len());
    order.into_iter().for_each(|at| names[at] = types.scope.model(&tables[at].name));
    let (mut items, mut calls) = (Vec::new(), String::new());
    let mut structs = Vec::new();
    for (table, name) in tables.iter().zip(names) {
        let written = structs::write(table, &name, &mut types);
        items.push(written.code);
        if let Some(level) = written.level {
            calls += &format!("        .{level}::<{name}>()\n");
            structs.push(name);
        }
    }

    let own =
        [("Builder", true), ("Field", !types.enums.is_empty()), ("Rapidash", !structs.is_empty())];
    let mut imports =
        Vec::from_iter(import("rapidash", own.iter().filter(|it| it.1).map(|it| it.0)));
    let (mut features, mut crates) = (vec![feature], vec!["sqlx"]);
    for (feature, name, all) in CRATES {
        let used: Vec<_> = all.iter().copied().filter(|ty| types.used.contains(*ty)).collect();
        if !used.is_empty() {
            features.push(feature);
            crates.push(name);
            imports.extend(import(name, used.into_iter().filter(|ty| !ty.contains("::"))));
        }
    }
    imports.sort();

    let head = format!(
        "// Written by `rapidash gen`, and yours to edit.\n//\n\
         // Features of rapidash-orm that it needs: {}\n// Other crates that it needs: {}\n",
        features.join(", "),
        crates.join(", ")
    );
    let register = format!(
        "/// Registers every struct. A small table that seldom changes can be `read_only` instead.\n\
         ///\n\
         /// Warm-up needs Rapidash's triggers on the cached tables: add `.install_triggers()` to the builder,\n\
         /// or put what `rapidash migrate --sql TABLE...` prints among your migrations.\n\
         pub fn register(builder: Builder<sqlx::{backend}>) -> Builder<sqlx::{backend}> {{\n    builder\n{calls}}}\n"
    );
    let parts = [vec![head, imports.concat()], items, types.enums, vec![register]];
    Module { features, crates, structs, code: parts.concat().join("\n") }
}

fn import<'a>(from: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    match &names.collect::<Vec<_>>()[..] {
        [] => None,
        [name] => Some(format!("use {from}::{name};\n")),
        names => Some(format!("use {from}::{{{}}};\n", names.join(", "))),
    }
}
