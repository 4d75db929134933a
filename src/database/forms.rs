//! Samples the columns whose type leaves the form of their values open.

use super::{Adapter, Connection, Statement, TableRequest};
use crate::Result;
use crate::schema::catalog::{Catalog, CatalogColumn, TableName};
use crate::schema::form::Form;
use crate::schema::sql_type::{Affinity, Class, SqlType};
use crate::schema::{FieldDef, Value};

/// Of a table on a server. SQLite's are read whole.
const SAMPLED_ROWS: usize = 100_000;

/// By the request's position and the column. A table is sampled once, not at each schema check.
pub(crate) type KnownForms = foldhash::HashMap<(usize, String, String), Form>;

/// Sets the `form` of each column that the requests' fields map.
pub(crate) async fn find_forms<DB: Adapter>(
    connection: &mut Connection<DB>,
    catalog: &mut Catalog,
    requests: &[TableRequest<'_>],
    known: &mut KnownForms,
) -> Result<()> {
    for (position, (request, table)) in requests.iter().zip(&mut catalog.tables).enumerate() {
        let Some(table) = table else { continue };
        for column in &mut table.columns {
            let field =
                request.fields.iter().find(|it| it.column.eq_ignore_ascii_case(&column.name));
            let is_open = |field: &&_| !column.ty.array && Form::is_open(field, column.ty.class);
            let Some(field) = field.filter(is_open) else { continue };
            let key = (position, column.name.clone(), column.declared.clone());
            column.form = match known.get(&key) {
                Some(&form) => Ok(form),
                None => form_of(field, column, &samples(connection, &table.name, column).await?),
            };
            known.extend(column.form.as_ref().ok().map(|&form| (key, form)));
        }
    }
    Ok(())
}

/// The least and the greatest value of each layout that the column holds, and its default.
async fn samples<DB: Adapter>(
    connection: &mut Connection<DB>,
    table: &TableName,
    column: &CatalogColumn,
) -> Result<Vec<Value<'static>>> {
    let is_loose = matches!(column.ty.class, Class::Sqlite(_));
    let number = match column.ty.class {
        Class::Sqlite(Affinity::Integer | Affinity::Numeric) => Some("NUMERIC"),
        Class::Sqlite(Affinity::Real) => Some("REAL"),
        _ => None,
    };
    let mut s = Statement::once(DB::DIALECT, "SELECT min(v), max(v) FROM (SELECT ");
    s.output("", &column.name, &if is_loose { column.ty.clone() } else { SqlType::TEXT });
    s.columns.push(s.columns[0]);
    s.push(" AS v FROM ").table(table).push(&match &column.default {
        // A default that looks like a number is stored as one.
        Some(default) if let Some(number) = number => format!(
            " UNION ALL SELECT iif(CAST(d AS {number}) = d, CAST(d AS {number}), d) FROM (SELECT {default} AS d)"
        ),
        Some(default) if is_loose => format!(" UNION ALL SELECT {default}"),
        _ if is_loose => String::new(),
        _ => format!(" LIMIT {SAMPLED_ROWS}"),
    });
    s.push(") AS sampled WHERE v IS NOT NULL GROUP BY length(v), v = lower(v), v = upper(v)");
    if is_loose {
        // A timestamp's separator, its zone, and how its fraction is padded.
        s.push(
            ", typeof(v), substr(v, 11, 1) = 'T', iif(substr(v, 5, 1) = '-', ltrim(substr(v, 20), '.0123456789'), ''), \
             substr(v, 21, 3) = '000', substr(v, 24, 3) = '000', substr(v, 27, 3) = '000'",
        );
    }
    let records = match connection.records(s).await {
        // A table that this user may only write has nothing to compare.
        Err(error) if error.has_state(&["42"]) => Vec::new(),
        records => records?,
    };
    Ok(records.into_iter().flat_map(|record| record.0).collect())
}

/// Under a server's collation that ignores case, UUIDs need not all be in the same one.
fn form_of(
    field: &FieldDef,
    column: &CatalogColumn,
    samples: &[Value<'_>],
) -> Result<Form, String> {
    let collation = &column.comparison.collation;
    let ignores_case = column.ty.class == Class::Text
        && collation
            .equality_bytes("A")
            .is_some_and(|it| Some(it) == collation.equality_bytes("a"));
    let folded = |fold: fn(&str) -> String| {
        let texts =
            samples.iter().filter_map(Value::as_text).map(|it| Value::Text(fold(it).into()));
        ignores_case.then(|| Form::find(field, &column.ty, &Vec::from_iter(texts)).ok())?
    };
    Form::find(field, &column.ty, samples)
        .or_else(|fault| folded(str::to_lowercase).or(folded(str::to_uppercase)).ok_or(fault))
}
