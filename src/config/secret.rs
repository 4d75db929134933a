//! `${NAME}` in server URLs.

use std::env::VarError;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Looks a variable up.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

pub(super) fn process(name: &str) -> Result<String, VarError> {
    std::env::var(name)
}

/// Substitutes once, so a secret may itself hold `${`. The error says what is wrong with the URL.
pub(super) fn expand(template: &str, environment: Environment<'_>) -> Result<String, String> {
    let (last_at, query) = (template.rfind('@'), template.find('?'));
    let (mut url, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once("${") {
        let offset = template.len() - after.len();
        let (name, after) = after.split_once('}').filter(|(name, _)| is_variable(name)).ok_or(
            "has a `${` that starts no variable; write ${NAME}, or %24 for a `$` in a password",
        )?;
        let unusable = |why| format!("needs the environment variable `{name}`, which is {why}");
        let value = match environment(name) {
            Ok(value) if value.is_empty() => return Err(unusable("empty")),
            Ok(value) => value,
            Err(VarError::NotPresent) => return Err(unusable("not set")),
            Err(VarError::NotUnicode(_)) => return Err(unusable("not UTF-8")),
        };
        url.push_str(before);
        let in_login = last_at > Some(offset) && url.contains("://");
        if in_login || query.is_some_and(|query| query < offset) {
            url.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
        } else {
            url.push_str(&value);
        }
        rest = after;
    }
    Ok(url + rest)
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
