//! Guesses which name was meant.

const LEAST_LIKENESS: f64 = 0.75;
const MOST_LISTED: usize = 30;
pub(crate) const LONGEST_NAME: usize = 200;

/// Asks after the known name that is most like `given`, or else lists them, if there are any.
pub(crate) fn suggest(given: &str, known: impl IntoIterator<Item: AsRef<str>>) -> Option<String> {
    let given: String = given.chars().take(LONGEST_NAME).flat_map(char::to_lowercase).collect();
    let known: Vec<_> = known.into_iter().collect();
    let names = || known.iter().map(AsRef::as_ref);
    let scored = names().map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name));
    let (likeness, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    if likeness >= LEAST_LIKENESS {
        return Some(format!("did you mean `{best}`?"));
    }
    let listed: Vec<_> = names().take(MOST_LISTED).collect();
    let more = if known.len() > MOST_LISTED { " and more" } else { "" };
    Some(format!("use one of `{}`{more}", listed.join("`, `")))
}
