//! Reads a struct and its attributes.

use syn::ext::IdentExt;
use syn::{Data, DataStruct, DeriveInput, Fields, Ident, Meta, Type, parse_quote};

use crate::attribute::{Entries, FieldList};
use crate::case::{self, Case};
use crate::errors::Errors;

const STRUCT_KEYS: &[&str] =
    &["table", "schema", "rename_all", "primary_key", "unique", "index", "insert"];
const FIELD_KEYS: &[&str] = &[
    "primary_key",
    "column",
    "unique",
    "index",
    "generated",
    "default",
    "version",
    "secret",
    "stored_as",
    "skip",
    "insert",
];

pub(super) struct Model<'a> {
    pub(super) input: &'a DeriveInput,
    pub(super) table: String,
    pub(super) schema: Option<String>,
    pub(super) fields: Vec<Field<'a>>,
    /// The fields that map no column, and take their type's default.
    pub(super) skipped: Vec<&'a Ident>,
    pub(super) key_lists: Vec<FieldList>,
    pub(super) uniques: Vec<FieldList>,
    pub(super) indexes: Vec<FieldList>,
    pub(super) insert: Vec<Meta>,
}

pub(super) struct Field<'a> {
    pub(super) input: &'a syn::Field,
    pub(super) ident: &'a Ident,
    /// The identifier without `r#`.
    pub(super) name: String,
    pub(super) column: String,
    /// The type that maps the column, and how the field's own becomes that.
    pub(super) ty: Type,
    pub(super) conversion: Conversion,
    pub(super) stored_as: Option<String>,
    pub(super) role: Role,
    pub(super) secret: bool,
    pub(super) primary_key: Option<Meta>,
    pub(super) unique: Option<Meta>,
    pub(super) index: Option<Meta>,
    pub(super) insert: Vec<Meta>,
}

/// What sqlx's attributes ask for.
pub(super) enum Conversion {
    None,
    TryFrom { mapping: proc_macro2::TokenStream, via_kind: proc_macro2::TokenStream },
    Json,
    NullableJson,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Given,
    Default,
    Generated,
    Version,
}

/// `None` if the item has no shape that could map a table.
pub(super) fn model<'a>(input: &'a DeriveInput, errors: &mut Errors) -> Option<Model<'a>> {
    let named = match &input.data {
        Data::Struct(DataStruct { fields: Fields::Named(fields), .. }) => &fields.named,
        Data::Enum(_) => {
            let message = "an enum cannot map a table; to use it as a column, derive `Field`";
            errors.at(&input.ident, message);
            return None;
        }
        _ => {
            let message = "only a struct with named fields can map a table; \
                           name each field after its column";
            errors.at(&input.ident, message);
            return None;
        }
    };
    let ours = Entries::ours(&input.attrs, "a struct", STRUCT_KEYS, errors);
    let sqlx = Entries::of("sqlx", &input.attrs, errors);
    if !ours.has("table") {
        errors.at(&input.ident, "the table is not named; add `#[rapidash(table = \"…\")]`");
    }
    let case = ours.text("rename_all", errors).or_else(|| sqlx.text("rename_all", errors));
    let case = case::parse(case, errors);
    let fields: Vec<_> = named.iter().filter_map(|input| field(input, case, errors)).collect();
    let model = Model {
        input,
        table: ours.name("table", errors).unwrap_or_default(),
        schema: ours.name("schema", errors),
        skipped: named
            .iter()
            .flat_map(|input| &input.ident)
            .filter(|&ident| fields.iter().all(|it| it.ident != ident))
            .collect(),
        fields,
        key_lists: ours.field_lists("primary_key", errors),
        uniques: ours.field_lists("unique", errors),
        indexes: ours.field_lists("index", errors),
        insert: ours.attributes("insert", errors),
    };
    if !input.generics.params.is_empty() {
        errors.at(
            &input.generics,
            "a model cannot be generic; give each field an owned, concrete type",
        );
        return None;
    }
    Some(model)
}

fn field<'a>(input: &'a syn::Field, case: Case, errors: &mut Errors) -> Option<Field<'a>> {
    let ident = input.ident.as_ref()?;
    let name = ident.unraw().to_string();
    let ours = Entries::ours(&input.attrs, "a field", FIELD_KEYS, errors);
    let sqlx = Entries::of("sqlx", &input.attrs, errors);
    if ours.flag("skip", errors).is_some() || sqlx.has("skip") {
        return None;
    }
    if let Some(entry) = sqlx.all("flatten").next() {
        errors.at(entry, "a flattened struct cannot map columns; move its fields here, or add `#[rapidash(skip)]`");
        return None;
    }
    let (ty, conversion) = conversion(&input.ty, &sqlx, errors);
    let column = ours.name("column", errors).or_else(|| sqlx.name("rename", errors));
    Some(Field {
        input,
        ident,
        column: column.unwrap_or_else(|| case(&name)),
        name,
        ty,
        conversion,
        stored_as: ours.text("stored_as", errors).map(|name| name.value()),
        role: role(&ours, errors),
        secret: ours.flag("secret", errors).is_some(),
        primary_key: ours.flag("primary_key", errors),
        unique: ours.flag("unique", errors),
        index: ours.flag("index", errors),
        insert: ours.attributes("insert", errors),
    })
}

fn conversion(own: &Type, sqlx: &Entries, errors: &mut Errors) -> (Type, Conversion) {
    let support = quote::quote!(::rapidash::__private::support);
    let json = quote::quote!(#support::json::Json);
    let via = sqlx.text("try_from", errors).and_then(|name| errors.keep(name.parse::<Type>()));
    match (via, sqlx.all("json").next()) {
        (Some(via), None) => {
            let kind =
                |ty| quote::quote!({ use #support::NoField as _; #support::Probe::<#ty>::KIND });
            let own_kind = kind(own);
            let mapping = quote::quote!(
                <#support::TryFromField<{ ::core::option::Option::is_some(&#own_kind) }> as #support::Mapping<#own, #via>>
            );
            (parse_quote!(#mapping::Column), Conversion::TryFrom { mapping, via_kind: kind(&via) })
        }
        (None, None) => (own.clone(), Conversion::None),
        (Some(_), Some(entry)) => {
            errors.at(
                entry,
                "`json` and `try_from` cannot be combined; put `#[serde(try_from)]` on the type",
            );
            (own.clone(), Conversion::None)
        }
        (None, Some(Meta::Path(_))) => (parse_quote!(#json<#own>), Conversion::Json),
        // An `Option` iterates over what it holds, whatever alias it goes by.
        (None, Some(_)) => (
            parse_quote!(::core::option::Option<#json<<#own as ::core::iter::IntoIterator>::Item>>),
            Conversion::NullableJson,
        ),
    }
}

fn role(entries: &Entries, errors: &mut Errors) -> Role {
    let roles = [
        ("generated", Role::Generated, "the database always supplies the value"),
        ("default", Role::Default, "an insert may supply the value"),
        ("version", Role::Version, "the value counts updates"),
    ];
    let mut chosen = None;
    for (key, role, meaning) in roles {
        let Some(entry) = entries.flag(key, errors) else { continue };
        let (first, _, first_meaning) = *chosen.get_or_insert((key, role, meaning));
        if first != key {
            let fix = format!("keep `{first}` if {first_meaning}, or `{key}` if {meaning}");
            errors.at(entry, format!("`{first}` and `{key}` exclude each other; {fix}"));
        }
    }
    chosen.map_or(Role::Given, |(_, role, _)| role)
}
