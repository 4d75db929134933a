//! Reads TOML, and finds the line of a fault.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use toml::de::{DeTable, DeValue};

use super::Config;
use super::fault::Step;
use super::secret::{self, Environment};
use crate::{Error, ErrorKind, Result};

const MAX_BYTES: usize = 1 << 20;

impl Config {
    /// Reads a TOML file of at most 1 MiB, and the environment variables that its URLs name.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), with the file, the line, the key and the fix.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let reading = format!("reading {}", path.display());
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::caused(ErrorKind::Config, reading, error))?;
        parse(&bytes, Some(path), &secret::process)
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.as_bytes(), None, &secret::process)
    }
}

pub(super) fn parse(bytes: &[u8], file: Option<&Path>, env: Environment<'_>) -> Result<Config> {
    let error = |offset: Option<usize>, problem: &str| {
        let line = offset.map(|end| bytes.iter().take(end).filter(|&&b| b == b'\n').count() + 1);
        let file = file.map(|file| file.display().to_string());
        let place: Vec<_> = file.into_iter().chain(line.map(|n| format!("line {n}"))).collect();
        let colon = if place.is_empty() { "" } else { ": " };
        Error::new(ErrorKind::Config, format!("{}{colon}{problem}", place.join(", ")))
    };
    if bytes.len() > MAX_BYTES {
        return Err(error(None, "the configuration is over the limit of 1 MiB"));
    }
    let text = str::from_utf8(bytes)
        .map_err(|bad| error(Some(bad.valid_up_to()), "the text is not UTF-8; save it as UTF-8"))?;
    // toml's own error quotes the line, so it is neither shown nor kept as the source.
    let tree = text.parse().map_err(|bad: toml::de::Error| {
        let offset = bad.span().map(|span| span.start);
        let key = offset.and_then(|offset| key_before(text, offset));
        let subject = key.map_or("this".into(), |key| format!("`{key}`"));
        error(offset, &format!("{subject} is not valid TOML: {}", bad.message()))
    })?;
    Config::read(&toml::Value::Table(tree), env)
        .map_err(|fault| error(offset_of(text, &fault.path), &fault.to_string()))
}

/// The bare key that starts the line at `offset`.
fn key_before(text: &str, offset: usize) -> Option<&str> {
    let key = text.get(..offset)?.rsplit('\n').next()?.split_once('=')?.0.trim();
    let bare = key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    (bare && super::fault::is_name(key)).then_some(key)
}

fn offset_of(text: &str, path: &[Step]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut offset) = (&root, None);
    for step in path {
        let next = match step {
            Step::Key(key) => value.get(key.as_str())?,
            Step::Index(index) => value.get(*index)?,
        };
        (value, offset) = (next.get_ref(), Some(next.span().start));
    }
    offset
}
