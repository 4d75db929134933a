//! The access log.

use super::{Checked, Value};
use crate::observe::AccessLog;

pub(super) fn read(value: &Value<'_>) -> Checked<AccessLog> {
    let table = value.table(&["to", "values"])?;
    let log = match table.require("to", Value::text)? {
        "console" => AccessLog::console(),
        "stdout" => AccessLog::writer(std::io::stdout()),
        path => AccessLog::file(path),
    };
    Ok(log.values(table.get("values", Value::flag)?.unwrap_or(false)))
}
