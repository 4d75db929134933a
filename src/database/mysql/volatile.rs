//! Tells whether a virtual column can change with no write, as MariaDB allows `ends < NOW()` to.

/// Any other function counts as volatile.
const DETERMINISTIC: &str = "abs and ascii between bin binary bit_length cast ceil ceiling char \
    char_length character_length coalesce concat concat_ws conv convert crc32 date datediff day \
    dayofmonth dayofweek dayofyear decimal elt else exp floor greatest hex hour if ifnull in \
    inet6_aton inet_aton instr interval isnull json_contains json_extract json_length json_query \
    json_type json_unquote json_valid json_value lcase least left length ln locate log lower lpad \
    ltrim md5 mid minute mod month not nullif octet_length or pow power quarter regexp_replace \
    regexp_substr repeat replace reverse right round rpad rtrim second sha sha1 sha2 sign sqrt \
    substr substring substring_index then timestampdiff to_days trim truncate ucase unhex upper \
    when xor year";

/// `expression` is as the server prints it: names in backticks, and every call with parentheses.
pub(super) fn is_volatile(expression: &str) -> bool {
    let (mut word, mut quote, mut escaped) = (String::new(), None, false);
    for c in expression.chars() {
        match (quote, c) {
            (Some('\''), _) if escaped || c == '\\' => escaped = !escaped,
            (Some(open), _) => quote = Some(open).filter(|&open| open != c),
            (None, '@') => return true,
            (None, '(') if !word.is_empty() && !DETERMINISTIC.split(' ').any(|it| it == word) => {
                return true;
            }
            (None, _) if c.is_alphanumeric() || c == '_' => word.push(c.to_ascii_lowercase()),
            (None, _) => {
                word.clear();
                quote = Some(c).filter(|c| matches!(c, '\'' | '`'));
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::is_volatile;

    #[test]
    fn only_known_functions_are_trusted() {
        for stable in ["`n` * (2 + 1)", "concat(`now(`,'it\\'s rand()','@')", "lcase(`a`)"] {
            assert!(!is_volatile(stable), "{stable}");
        }
        for volatile in
            ["`ends` < current_timestamp()", "if(`a`,rand(),0)", "@tenant", "'\\\\' = user()"]
        {
            assert!(is_volatile(volatile), "{volatile}");
        }
    }
}
