//! Reads Chinook's SQL scripts.

use std::path::Path;

use crate::Result;

/// The scripts make a database of their own, partly with commands that only a console knows.
const SKIPPED: [&str; 4] = ["DROP DATABASE ", "CREATE DATABASE ", "USE ", "\\c "];

pub(crate) struct Scripts {
    pub(crate) mysql: String,
    pub(crate) postgres: String,
    pub(crate) sqlite: String,
}

impl Scripts {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        Ok(Self {
            mysql: read(&folder.join("mysql.sql"))?,
            postgres: read(&folder.join("postgres.sql"))?,
            sqlite: read(&folder.join("sqlite.sql"))?,
        })
    }
}

fn read(path: &Path) -> Result<String> {
    let script = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if !script.contains("Chinook") {
        return Err(format!("{} is not a Chinook script", path.display()).into());
    }
    let kept = |line: &&str| !SKIPPED.iter().any(|start| line.starts_with(start));
    Ok(script.split_inclusive('\n').filter(kept).collect())
}
