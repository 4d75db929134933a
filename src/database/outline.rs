//! What only the making of structs needs from the catalog. It is apart from the `Catalog`, in which
//! any change invalidates a table.

use super::{Adapter, Connection, Record, Statement};
use crate::Result;
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect;

pub(crate) struct OutlineColumn {
    pub(crate) name: String,
    /// A sequence or the like numbers it.
    pub(crate) counter: bool,
    /// Its default is only the `NULL` that MariaDB lists for a column that has none.
    pub(crate) null_default: bool,
}

pub(crate) struct OutlineIndex {
    pub(crate) name: String,
    /// In order. An expression has an empty name.
    pub(crate) columns: Vec<String>,
    pub(crate) primary: bool,
    pub(crate) partial: bool,
    /// It is for text search, geometry or the like, rather than for equality.
    pub(crate) special: bool,
}

/// The schema of unqualified names, and every table and view that is not the database's own.
pub(crate) async fn tables<DB: Adapter>(
    connection: &mut Connection<DB>,
) -> Result<(String, Vec<TableName>)> {
    let (default, all) = match DB::DIALECT {
        Dialect::MySql => (
            "SELECT DATABASE()",
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
        ),
        Dialect::Postgres => (
            "SELECT current_schema()::text",
            "SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't' \
             AND nspname NOT IN ('pg_catalog', 'information_schema')",
        ),
        Dialect::Sqlite => (
            "SELECT 'main'",
            "SELECT schema, name FROM pragma_table_list \
             WHERE schema = 'main' AND type <> 'shadow' AND substr(name, 1, 7) <> 'sqlite_'",
        ),
    };
    let default = connection.record(Statement::once(DB::DIALECT, default).returning("t")).await?;
    let all = connection.records(Statement::once(DB::DIALECT, all).returning("tt")).await?;
    let mut names: Vec<_> = all.iter().map(|record| record.name(0)).collect();
    names.sort();
    Ok((default.text(0).to_owned(), names))
}

/// Runs a query in which `{schema}` and `{table}` stand for the table's names.
async fn about<DB: Adapter>(
    connection: &mut Connection<DB>,
    table: &TableName,
    query: &str,
    columns: &str,
) -> Result<Vec<Record>> {
    let mut statement = Statement::once(DB::DIALECT, "").returning(columns);
    for part in query.split(['{', '}']) {
        match part {
            "schema" => statement.bind_text(&table.schema),
            "table" => statement.bind_text(&table.name),
            text => statement.push(text),
        };
    }
    connection.records(statement).await
}

/// In the order in which they were declared.
pub(crate) async fn columns<DB: Adapter>(
    connection: &mut Connection<DB>,
    table: &TableName,
) -> Result<Vec<OutlineColumn>> {
    let query = match DB::DIALECT {
        Dialect::MySql => {
            "SELECT COLUMN_NAME, EXTRA LIKE '%auto_increment%', COLUMN_DEFAULT = 'NULL' AND IS_NULLABLE = 'YES' \
             FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table} ORDER BY ORDINAL_POSITION"
        }
        Dialect::Postgres => {
            "SELECT attname::text, (attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%')::int, 0 \
             FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) \
             WHERE attrelid = to_regclass(format('%I.%I', {schema}, {table})) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        }
        // Only the row id is a primary key without an index.
        Dialect::Sqlite => {
            "SELECT name, pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list({table}) WHERE origin = 'pk'), \
             upper(dflt_value) IS 'NULL' FROM pragma_table_xinfo({table}) WHERE hidden <> 1 ORDER BY cid"
        }
    };
    let column = |record: &Record| OutlineColumn {
        name: record.text(0).to_owned(),
        counter: record.flag(1),
        null_default: record.flag(2),
    };
    Ok(about(connection, table, query, "tii").await?.iter().map(column).collect())
}

pub(crate) async fn indexes<DB: Adapter>(
    connection: &mut Connection<DB>,
    table: &TableName,
) -> Result<Vec<OutlineIndex>> {
    let query = match DB::DIALECT {
        Dialect::MySql => {
            "SELECT INDEX_NAME, COLUMN_NAME, INDEX_NAME = 'PRIMARY', 0, INDEX_TYPE NOT IN ('BTREE', 'HASH') \
             FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table} ORDER BY INDEX_NAME, SEQ_IN_INDEX"
        }
        Dialect::Postgres => {
            "SELECT relname::text, attname::text, indisprimary::int, (indpred IS NOT NULL)::int, (amname NOT IN ('btree', 'hash'))::int \
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam \
             CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY AS k (number, place) \
             LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number) \
             WHERE indrelid = to_regclass(format('%I.%I', {schema}, {table})) AND indisvalid AND place <= indnkeyatts ORDER BY 1, place"
        }
        Dialect::Sqlite => {
            "SELECT '', name, 1, 0, 0, pk FROM pragma_table_info({table}) WHERE pk \
             UNION ALL SELECT i.name, c.name, 0, i.partial, 0, c.seqno FROM pragma_index_list({table}) i, \
             pragma_index_xinfo(i.name) c WHERE i.origin <> 'pk' AND c.key ORDER BY 1, 6"
        }
    };
    let index = |parts: &[Record]| OutlineIndex {
        name: parts[0].text(0).to_owned(),
        columns: parts.iter().map(|part| part.text(1).to_owned()).collect(),
        primary: parts[0].flag(2),
        partial: parts[0].flag(3),
        special: parts[0].flag(4),
    };
    let parts = about(connection, table, query, "ttiii").await?;
    Ok(parts.chunk_by(|a, b| a.text(0) == b.text(0)).map(index).collect())
}

/// Reads at most `limit` rows. Returns their number, and that of their distinct values of `columns`.
pub(crate) async fn sample<DB: Adapter>(
    connection: &mut Connection<DB>,
    table: &TableName,
    columns: &[String],
    limit: i64,
) -> Result<(u64, u64)> {
    let integer = if DB::DIALECT == Dialect::MySql { "SIGNED" } else { "BIGINT" };
    let head = format!(
        "SELECT CAST(SUM(n) AS {integer}), COUNT(*) FROM (SELECT COUNT(*) AS n FROM (SELECT "
    );
    let mut s = Statement::once(DB::DIALECT, &head).returning("ii");
    s.list(", ", columns, |s, column| _ = s.name(column)).push(" FROM ").table(table);
    s.push(" LIMIT ").bind_int(limit).push(") AS sample GROUP BY ");
    s.list(", ", columns, |s, column| _ = s.name(column)).push(") AS counted");
    let counts = connection.record(s).await?;
    Ok((counts.int(0).unsigned_abs(), counts.int(1).unsigned_abs()))
}
