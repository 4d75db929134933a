mod errors;
mod ranges;
mod secrets;
mod settings;

use std::env::VarError;
use std::path::Path;

use crate::{Config, ErrorKind, Result};

const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn environment(name: &str) -> Result<String, VarError> {
    match name {
        "REDIS_PASSWORD" => Ok("hunter2/@:#?%${X}".into()),
        "SESSIONS_URL" => Ok("redis://:hunter2%2F@sessions:7000/1".into()),
        "HOST" => Ok("cache:7000".into()),
        "BROKEN_URL" => Ok("redis://:hunter2#@cache".into()),
        "EMPTY" => Ok(String::new()),
        "BYTES" => Err(VarError::NotUnicode("hunter2".into())),
        _ => Err(VarError::NotPresent),
    }
}

fn read(text: impl AsRef<[u8]>) -> Result<Config> {
    super::file::parse(text.as_ref(), Some(Path::new("app.toml")), &environment)
}

#[track_caller]
fn refusal(text: impl AsRef<[u8]>) -> String {
    let error = read(text).unwrap_err();
    assert!(error.kind() == ErrorKind::Config && std::error::Error::source(&error).is_none());
    error.to_string()
}

fn example() -> &'static str {
    MANUAL.split("```").find_map(|block| block.strip_prefix("toml")).unwrap()
}
