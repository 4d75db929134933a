//! Writes a column as a field, and the enums that fields need.

use std::collections::BTreeSet;

use heck::ToSnakeCase;
use rapidash::__admin::{Column, Mapping, Supply, Table};

use super::names::{Scope, raw};
use super::todo;

const INDENT: &str = "    ";

const SECRET_WORDS: &str = "password passwd pwd passphrase secret token salt credential credentials \
    otp totp ssn cvv cvc iban apikey api_key access_key private_key session_id session_key card_number";

/// The types of one module.
pub(super) struct Types {
    pub(super) scope: Scope,
    /// Every word of every field's type.
    pub(super) used: BTreeSet<String>,
    /// The definitions of enums.
    pub(super) enums: Vec<String>,
    /// PostgreSQL's name for an enum, and ours.
    shared: Vec<(String, String)>,
}

impl Types {
    pub(super) fn new() -> Self {
        Self {
            scope: Scope::of_types(),
            used: BTreeSet::new(),
            enums: Vec::new(),
            shared: Vec::new(),
        }
    }

    /// A column's type, without its `Option`.
    pub(super) fn of(&mut self, table: &Table, column: &Column) -> String {
        let ty = match &column.mapping {
            Mapping::Exact(ty) | Mapping::Guess(ty) => ty.clone(),
            Mapping::Enum { name, labels, array } => {
                let own = format!("{} {}", table.name, column.name);
                let name = self.enumeration(name.as_deref(), &own, labels);
                return if *array { format!("Vec<{name}>") } else { name };
            }
            Mapping::Unreadable => String::new(),
        };
        self.used.extend(ty.split(['<', '>']).map(str::to_owned));
        ty
    }

    fn enumeration(&mut self, shared: Option<&str>, own: &str, labels: &[String]) -> String {
        if let Some((_, name)) = self.shared.iter().find(|(known, _)| Some(&**known) == shared) {
            return name.clone();
        }
        let name =
            self.scope.enumeration(shared.and_then(|name| name.rsplit('.').next()).unwrap_or(own));
        self.shared.extend(shared.map(|shared| (shared.to_owned(), name.clone())));
        let mut scope = Scope::default();
        let variants: Vec<_> = labels.iter().map(|label| (scope.variant(label), label)).collect();
        let snake = variants.iter().all(|(variant, label)| variant.to_snake_case() == **label);

        let mut code = "#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Field)]\n".to_owned();
        code += if snake { "#[rapidash(rename_all = \"snake_case\")]\n" } else { "" };
        code += &format!("pub enum {name} {{\n");
        for (variant, label) in variants {
            if !snake && variant != *label {
                code += &format!("{INDENT}#[rapidash(rename = {label:?})]\n");
            }
            code += &format!("{INDENT}{variant},\n");
        }
        self.enums.push(code + "}\n");
        name
    }
}

/// Whether the derive can map the column at all.
pub(super) fn is_mapped(column: &Column) -> bool {
    column.mapping != Mapping::Unreadable && !column.name.is_empty()
}

pub(super) struct Field<'a> {
    pub(super) column: &'a Column,
    pub(super) name: String,
    pub(super) ty: String,
}

impl Field<'_> {
    /// `implied` is the column's name that the derive would assume.
    pub(super) fn write(&self, implied: &str, is_key: bool) -> String {
        let Self { column, name, ty } = self;
        let mut code = String::new();
        if matches!(column.mapping, Mapping::Guess(_)) {
            let declared =
                if column.declared.is_empty() { "an untyped column" } else { &column.declared };
            code += &todo(
                INDENT,
                &format!("no Rust type is known for {declared}; check that {ty} suits its values."),
            );
        }
        if ty != "bool" && sounds_secret(name) {
            code +=
                &todo(INDENT, "if this is secret, add #[rapidash(secret)] to keep it out of logs.");
        }
        let attributes = [
            is_key.then(|| "primary_key".to_owned()),
            (column.name != implied).then(|| format!("column = {:?}", column.name)),
            (column.supply == Supply::Database).then(|| "generated".to_owned()),
            (column.supply == Supply::Either).then(|| "default".to_owned()),
        ];
        let attributes: Vec<_> = attributes.into_iter().flatten().collect();
        if !attributes.is_empty() {
            code += &format!("{INDENT}#[rapidash({})]\n", attributes.join(", "));
        }
        let ty = if column.nullable { &format!("Option<{ty}>") } else { ty };
        code + &format!("{INDENT}pub {}: {ty},\n", raw(name))
    }
}

pub(super) fn left_out(column: &Column) -> String {
    let Column { name, declared, .. } = column;
    let needed = !column.nullable && column.supply == Supply::Application;
    let insert = if needed { " Inserts need raw SQL, until it has a default." } else { "" };
    todo(
        INDENT,
        &format!("no field can map the column {name:?} ({declared}), so it is left out.{insert}"),
    )
}

fn sounds_secret(field: &str) -> bool {
    let field = format!("_{field}_");
    SECRET_WORDS.split(' ').any(|word| field.contains(&format!("_{word}_")))
}
