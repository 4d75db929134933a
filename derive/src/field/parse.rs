//! Decides how a type is stored, by the rules of `#[derive(sqlx::Type)]`.

use syn::{Data, DataEnum, DeriveInput, Fields, Ident, Member, Type};

use crate::attribute::Entries;
use crate::case;
use crate::errors::Errors;

const STORABLE_REPRS: [&str; 8] = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"];
const OTHER_REPRS: [&str; 4] = ["isize", "usize", "i128", "u128"];
const OR_JSON: &str = "or add `#[rapidash(json)]` to store the type as JSON";

pub(super) enum Storage<'a> {
    Newtype { member: Member, ty: &'a Type },
    Labels { variants: Vec<&'a Ident>, labels: Vec<String> },
    Numbers { variants: Vec<&'a Ident>, repr: Ident },
    Json,
}

pub(super) fn storage<'a>(input: &'a DeriveInput, errors: &mut Errors) -> Option<Storage<'a>> {
    if Entries::of("rapidash", &input.attrs, &mut Errors::default()).has("json") {
        Entries::ours(&input.attrs, "a JSON type", &["json"], errors).flag("json", errors);
        return Some(Storage::Json);
    }
    match &input.data {
        Data::Struct(data) => newtype(input, &data.fields, errors),
        Data::Enum(data) => unit_enum(input, data, errors),
        Data::Union(_) => {
            errors.at(&input.ident, "a union cannot be a column; use an enum or a newtype");
            None
        }
    }
}

fn newtype<'a>(
    input: &DeriveInput,
    fields: &'a Fields,
    errors: &mut Errors,
) -> Option<Storage<'a>> {
    let ours = Entries::ours(&input.attrs, "a struct", &["transparent", "json"], errors);
    let transparent = ours.flag("transparent", errors).is_some()
        || Entries::of("sqlx", &input.attrs, errors).has("transparent");
    let [field] = fields.iter().collect::<Vec<_>>()[..] else {
        errors.at(&input.ident, format!("a column holds one value; keep one field, {OR_JSON}"));
        return None;
    };
    Entries::ours(&field.attrs, "a newtype's field", &[], errors);
    // Without the attribute sqlx stores a PostgreSQL record, which is not the same as its field.
    if field.ident.is_some() && !transparent {
        let fix = "add `#[rapidash(transparent)]` to store its field";
        errors.at(&input.ident, format!("this struct is not a newtype; {fix}, {OR_JSON}"));
    }
    Some(Storage::Newtype { member: fields.members().next()?, ty: &field.ty })
}

fn unit_enum<'a>(
    input: &DeriveInput,
    data: &'a DataEnum,
    errors: &mut Errors,
) -> Option<Storage<'a>> {
    if data.variants.is_empty() {
        errors.at(&input.ident, "an enum with no variants cannot be a column; add one");
        return None;
    }
    let with_data: Vec<_> = data.variants.iter().filter(|v| !v.fields.is_empty()).collect();
    for variant in &with_data {
        errors.at(&variant.fields, format!("a label cannot carry data; remove it, {OR_JSON}"));
    }
    let variants = data.variants.iter().map(|variant| &variant.ident).collect();
    let storage = match repr(input, errors) {
        Some(repr) => {
            Entries::ours(&input.attrs, "an enum stored as an integer", &[], errors);
            for variant in &data.variants {
                Entries::ours(&variant.attrs, "a variant stored as an integer", &[], errors);
            }
            Storage::Numbers { variants, repr }
        }
        None => Storage::Labels { variants, labels: labels(input, data, errors) },
    };
    with_data.is_empty().then_some(storage)
}

fn repr(input: &DeriveInput, errors: &mut Errors) -> Option<Ident> {
    let reprs = Entries::of("repr", &input.attrs, errors);
    for entry in OTHER_REPRS.iter().flat_map(|name| reprs.all(name)) {
        errors.at(
            entry,
            "no column has this integer type; use one of `i8` to `i64` or `u8` to `u64`",
        );
    }
    STORABLE_REPRS.iter().flat_map(|name| reprs.all(name)).next()?.path().get_ident().cloned()
}

fn labels(input: &DeriveInput, data: &DataEnum, errors: &mut Errors) -> Vec<String> {
    let ours = Entries::ours(&input.attrs, "an enum", &["rename_all", "json"], errors);
    let sqlx = Entries::of("sqlx", &input.attrs, errors);
    let case = ours.text("rename_all", errors).or_else(|| sqlx.text("rename_all", errors));
    let case = case::parse(case, errors);
    let mut labels = Vec::new();
    for variant in &data.variants {
        let ours = Entries::ours(&variant.attrs, "a variant", &["rename"], errors);
        let sqlx = Entries::of("sqlx", &variant.attrs, errors);
        let label = match ours.text("rename", errors).or_else(|| sqlx.text("rename", errors)) {
            Some(label) => label.value(),
            // sqlx keeps the `r#` of a raw variant, and its rows must stay readable.
            None => case(&variant.ident.to_string()),
        };
        if labels.contains(&label) {
            let fix = "change one with `#[rapidash(rename = \"…\")]`";
            errors.at(&variant.ident, format!("two variants have the label `{label}`; {fix}"));
        }
        labels.push(label);
    }
    labels
}
