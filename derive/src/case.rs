//! The spellings of `rename_all`.

use heck::{
    ToKebabCase, ToLowerCamelCase, ToShoutyKebabCase, ToShoutySnakeCase, ToSnakeCase,
    ToUpperCamelCase,
};
use syn::LitStr;

use crate::errors::{Errors, suggest};

pub(crate) type Case = fn(&str) -> String;

// sqlx splits words with heck too, so both agree on names such as `HTTPError`.
const CASES: [(&str, Case); 8] = [
    ("lowercase", str::to_lowercase),
    ("UPPERCASE", str::to_uppercase),
    ("snake_case", str::to_snake_case),
    ("SCREAMING_SNAKE_CASE", str::to_shouty_snake_case),
    ("kebab-case", str::to_kebab_case),
    ("SCREAMING-KEBAB-CASE", str::to_shouty_kebab_case),
    ("camelCase", str::to_lower_camel_case),
    ("PascalCase", str::to_upper_camel_case),
];

/// The conversion that `name` asks for. With no name, spellings stay as they are.
pub(crate) fn parse(name: Option<LitStr>, errors: &mut Errors) -> Case {
    let Some(name) = name else { return str::to_owned };
    let wanted = name.value();
    if let Some((_, case)) = CASES.iter().find(|(known, _)| *known == wanted) {
        return *case;
    }
    let fix = suggest(&wanted, &CASES.map(|(known, _)| known));
    errors.at(name, format!("unknown case `{wanted}`; {fix}"));
    str::to_owned
}
