//! What is wrong with a setting, and where. No fault quotes a value.

use std::fmt;

const LEAST_LIKENESS: f64 = 0.75;
const MOST_LISTED: usize = 30;
pub(super) const LONGEST_NAME: usize = 200;

pub(super) type Checked<T> = Result<T, Fault>;

#[derive(Debug, Clone)]
pub(super) enum Step {
    Key(String),
    Index(usize),
}

#[derive(Debug)]
pub(super) struct Fault {
    pub(super) path: Vec<Step>,
    pub(super) problem: String,
}

/// Whether this is a name rather than, say, a misplaced URL with its password.
pub(super) fn is_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.len())
        && !text.contains("://")
        && !text.contains(|c: char| c == '@' || c.is_control())
}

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

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            return write!(f, "the configuration {}", self.problem);
        }
        f.write_str("`")?;
        for (depth, step) in self.path.iter().enumerate() {
            let dot = if depth == 0 { "" } else { "." };
            match step {
                Step::Key(key) if is_name(key) => write!(f, "{dot}{key}")?,
                Step::Key(_) => write!(f, "{dot}<hidden>")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "` {}", self.problem)
    }
}
