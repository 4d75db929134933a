//! What is wrong with a setting, and where. No fault quotes a value.

use std::fmt;

use crate::suggest::LONGEST_NAME;
use crate::{Error, ErrorKind};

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

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(ErrorKind::Config, fault.to_string())
    }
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
