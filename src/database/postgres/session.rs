//! The settings of a PostgreSQL session that change which rows are read, or their values.
//!
//! Few do: names are qualified, most values travel in binary, and a lone statement reads a new
//! snapshot at any isolation level. None is set here, as a pooler would hand it to other clients.

use sqlx::Postgres;

use crate::Result;
use crate::database::{Connection, Statement};
use crate::schema::Value;
use crate::schema::sql_type::{Dialect, SqlType};

/// When a backend crashes, the postmaster lives on, but recovery resets the statistics.
pub(super) const IDENTITY: &str = "concat_ws(' ', (pg_control_system()).system_identifier, current_setting('port'), current_database()), \
    concat_ws(' ', (extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8), \
    (SELECT extract(epoch FROM stats_reset)::text FROM pg_stat_archiver), pg_is_in_recovery()::int";

pub(super) const SESSION: &str = "nullif(current_setting('client_encoding'), 'UTF8'), \
    concat_ws(' ', current_setting('TimeZone'), current_setting('DateStyle'), current_setting('IntervalStyle'), \
        current_setting('extra_float_digits'), current_setting('bytea_output'), current_setting('lc_monetary')), \
    current_schemas(true)::text";

/// It starts a transaction, or is in one that has no snapshot to keep and has written nothing.
pub(super) const IS_CURRENT: &str = "(now() = statement_timestamp() \
    OR current_setting('transaction_isolation') LIKE 'read %' AND txid_current_if_assigned() IS NULL)::int";

/// Types that travel as text, and whose text no setting changes.
pub(super) const PLAIN_TYPES: &[&str] = &[
    "bit",
    "char",
    "cidr",
    "hstore",
    "inet",
    "int4range",
    "int8range",
    "ltree",
    "macaddr",
    "macaddr8",
    "name",
    "numrange",
    "oid",
    "tsquery",
    "tsvector",
    "varbit",
    "xml",
];

pub(super) async fn reset(connection: &mut Connection<Postgres>) -> Result<()> {
    // So that a backend which waits for a lock ends once we give up on it. That is harmless behind
    // a pooler. A server on Windows refuses it.
    let _ = connection.command("SET client_connection_check_interval = 500").await;
    if connection.settings_if_current(Default::default()).await.is_none() {
        connection.command("COMMIT").await?;
    }
    Ok(())
}

pub(super) async fn unsupported(connection: &mut Connection<Postgres>) -> Result<Vec<String>> {
    let query = "SELECT count(*) FROM pg_extension \
        WHERE extname = 'btree_gin' AND current_setting('gin_fuzzy_search_limit') <> '0'";
    let fault = "gin_fuzzy_search_limit is set, so a btree_gin index may leave out rows; \
                 set it only in the transactions that search";
    let is_fuzzy = connection.int(Statement::new(Dialect::Postgres, query).returning("i")).await?;
    Ok(Vec::from_iter((is_fuzzy > 0).then(|| fault.to_owned())))
}

pub(super) async fn schemas_of(
    connection: &mut Connection<Postgres>,
    tables: &[&str],
) -> Result<Vec<String>> {
    let head = "SELECT coalesce(nspname, current_schema())::text FROM unnest(";
    let mut statement = Statement::new(Dialect::Postgres, head).returning("t");
    let names = tables.iter().map(|&name| Value::Text(name.to_owned().into()));
    statement.bind(Value::Array(names.collect()), &SqlType { array: true, ..SqlType::TEXT }).push(
        ") WITH ORDINALITY AS wanted (name, place) LEFT JOIN pg_class c ON c.oid = to_regclass(quote_ident(name)) \
         LEFT JOIN pg_namespace n ON n.oid = relnamespace ORDER BY place",
    );
    Ok(connection.records(statement).await?.iter().map(|it| it.text(0).to_owned()).collect())
}
