//! Reads `table` or `table(column,…)`. Names are not quoted, so the catalog tells where each ends.

use super::{tables, usage};
use crate::Result;
use crate::database::{Adapter, Connection, outline};
use crate::schema::catalog::TableName;
use crate::suggest::suggest;

pub(super) struct Selection<'a> {
    pub(super) table: &'a TableName,
    /// As the catalog spells them. `None` without brackets.
    pub(super) columns: Option<Vec<String>>,
}

pub(super) async fn parse<'a, DB: Adapter>(
    connection: &mut Connection<DB>,
    given: &str,
    default: &str,
    all: &'a [TableName],
) -> Result<Selection<'a>> {
    let find = |name: &str| {
        let near = all.iter().filter(|it| it.schema == default || name.contains('.'));
        tables::find(name, near.filter(|it| !tables::is_internal(it)), default, "table")
    };
    let mut failure = match find(given) {
        Ok(table) => return Ok(Selection { table, columns: None }),
        Err(error) => error,
    };
    let Some(open) = given.strip_suffix(')') else {
        return Err(match given.contains('(') {
            true => usage(&format!("`{given}` lacks its last bracket; write TABLE(COLUMN,…)")),
            false => failure,
        });
    };
    for (at, _) in open.rmatch_indices('(') {
        match find(open[..at].trim_end()) {
            Ok(table) => {
                let known = outline::columns(connection, table).await?;
                let known: Vec<_> = known.into_iter().map(|column| column.name).collect();
                let columns = columns(&open[at + 1..], &known, table)?;
                return Ok(Selection { table, columns: Some(columns) });
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn columns(list: &str, known: &[String], table: &TableName) -> Result<Vec<String>> {
    let parts: Vec<_> = if list.trim().is_empty() { Vec::new() } else { list.split(',').collect() };
    let (mut rest, mut columns) = (&parts[..], Vec::new());
    while let Some(first) = rest.first() {
        let starts_with = |count| {
            let given = rest[..count].join(",");
            let is_alike = |name: &&String| name.eq_ignore_ascii_case(given.trim());
            let found = known.iter().find(|name| **name == given);
            Some((count, found.or_else(|| known.iter().find(is_alike))?))
        };
        let Some((count, column)) = (1..=rest.len()).rev().find_map(starts_with) else {
            let fix = suggest(first.trim(), known).unwrap_or("it has none at all".to_owned());
            return Err(usage(&format!("`{table}` has no column `{}`; {fix}", first.trim())));
        };
        columns.push(column.clone());
        rest = &rest[count..];
    }
    Ok(columns)
}
