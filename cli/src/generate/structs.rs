//! Writes a table as a struct.

use heck::{ToLowerCamelCase, ToUpperCamelCase};
use rapidash::__admin::{Index, Mapping, Table};

use super::fields::{self, Field, Types, is_mapped};
use super::keys::{self, Keys};
use super::names::{Scope, raw};
use super::{LINE_WIDTH, todo};

type Case = fn(&str) -> String;

/// The first is the derive's default.
const CASES: [(&str, Case); 4] = [
    ("", str::to_owned),
    ("PascalCase", str::to_upper_camel_case),
    ("camelCase", str::to_lower_camel_case),
    ("SCREAMING_SNAKE_CASE", str::to_uppercase),
];

pub(super) struct Struct {
    pub(super) code: String,
    /// The builder's method for it, unless it is commented out.
    pub(super) level: Option<&'static str>,
}

pub(super) fn write(table: &Table, name: &str, types: &mut Types) -> Struct {
    let (keys, shown) = (keys::choose(table), format!("{:?}", table.name));
    let mut code = String::new();
    if let Some(why) = table.uncacheable {
        code += &todo("", &format!("{shown} {why}; it can be registered only as `uncached`."));
    }
    if keys.primary.is_none() || table.name.is_empty() {
        let fix = match table.uncacheable {
            _ if table.name.is_empty() => "has no name; give it one",
            Some(_) => {
                "has no primary key; mark the fields that tell its rows apart, and register it"
            }
            None => "has no primary key that a struct can have; add one, and generate it again",
        };
        code += &todo("", &format!("{shown} {fix}."));
        // Its types must not be imported or defined, or the compiler would find them unused.
        let draft = definition(table, name, &keys, None);
        code.extend(draft.lines().map(|line| format!("// {line}\n")));
        return Struct { code, level: None };
    }
    code.extend(keys.notes.iter().map(|note| todo("", note)));
    code += &definition(table, name, &keys, Some(types));
    Struct {
        code,
        level: Some(if table.uncacheable.is_some() { "uncached" } else { "read_write" }),
    }
}

fn definition(table: &Table, name: &str, keys: &Keys<'_>, mut types: Option<&mut Types>) -> String {
    let mut scope = Scope::default();
    let fields = table.columns.iter().filter(|column| is_mapped(column)).map(|column| {
        let ty = match (&mut types, &column.mapping) {
            (Some(types), _) => types.of(table, column),
            (None, Mapping::Exact(ty) | Mapping::Guess(ty)) => ty.clone(),
            (None, Mapping::Enum { array: true, .. }) => "Vec<String>".to_owned(),
            (None, _) => "String".to_owned(),
        };
        Field { column, name: scope.field(&column.name), ty }
    });
    let fields: Vec<_> = fields.collect();
    let misfits = |case: Case| fields.iter().filter(|it| case(&it.name) != it.column.name).count();
    let (case_name, case) = CASES.into_iter().min_by_key(|it| misfits(it.1)).unwrap_or(CASES[0]);

    let list = |kind: &str, index: &Index| {
        let field = |name: &String| fields.iter().find(|field| field.column.name == *name);
        let names: Vec<_> =
            index.columns.iter().filter_map(field).map(|it| raw(&it.name)).collect();
        format!("{kind}({})", names.join(", "))
    };
    let mut attributes = vec![format!("table = {:?}", table.name)];
    attributes.extend(table.schema.iter().map(|schema| format!("schema = {schema:?}")));
    attributes.extend((!case_name.is_empty()).then(|| format!("rename_all = {case_name:?}")));
    // Listed, since its order may not be that of the fields.
    attributes.extend(
        keys.primary.filter(|key| key.columns.len() > 1).map(|key| list("primary_key", key)),
    );
    attributes
        .extend(keys.others.iter().map(|it| list(if it.unique { "unique" } else { "index" }, it)));
    let mut attribute = format!("#[rapidash({})]", attributes.join(", "));
    if attribute.len() > LINE_WIDTH {
        attribute = format!("#[rapidash(\n    {}\n)]", attributes.join(",\n    "));
    }

    let mut code =
        format!("#[derive(Debug, Clone, Rapidash)]\n{attribute}\npub struct {name} {{\n");
    for field in &fields {
        let is_key = keys.primary.is_some_and(|key| key.columns == [&*field.column.name]);
        code += &field.write(&case(&field.name), is_key);
    }
    code.extend(table.columns.iter().filter(|column| !is_mapped(column)).map(fields::left_out));
    code + "}\n"
}
