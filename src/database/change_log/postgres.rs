//! PostgreSQL's triggers, which share one function for each table.

use super::recording::{Installed, Storage};
use super::{Definition, MAX_ROWS, Target, qualified, quoted};
use crate::Result;
use crate::change_log::{Encoding, Header, Reason, RecordedColumn};
use crate::database::{Adapter, Connection, Record, Statement};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect::Postgres;

/// A partition's copies of a trigger count with the trigger itself. Disabling one changes its `xmin`.
const INSTALLED: &str = "SELECT n.nspname::text, c.relname::text, tgname::text, prosrc,
    bool_and(tgenabled = 'A' OR tgenabled::text = CASE WHEN tgname LIKE '%replica' THEN 'R'
        WHEN tgname LIKE '%row' OR tgname LIKE '%truncate' THEN 'A' ELSE 'O' END)::int,
    string_agg(t.oid::text || ':' || t.xmin::text, ' ' ORDER BY t.oid)
    FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid JOIN pg_namespace home ON home.oid = pronamespace
    JOIN pg_class c ON c.oid = CASE WHEN tgname LIKE '%row' THEN coalesce(pg_partition_root(tgrelid), tgrelid) ELSE tgrelid END
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE tgname LIKE 'rapidash%' AND home.nspname = ";

/// Truncating, rewriting, attaching or detaching any part of a table changes its files.
const STORAGE: &str = "SELECT nspname::text, c.relname::text,
    concat_ws(' ', c.oid, c.relfilenode, (SELECT string_agg(part.oid::text || ':' || part.relfilenode::text, ' ' ORDER BY part.oid)
        FROM pg_partition_tree(c.oid) JOIN pg_class part ON part.oid = relid)),
    (c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid))::int
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid IN (";

pub(super) async fn installed<DB: Adapter>(
    connection: &mut Connection<DB>,
    log: &TableName,
) -> Result<Vec<Installed>> {
    let mut query = Statement::new(Postgres, INSTALLED).returning("ttttit");
    query.bind_text(&log.schema).push(" GROUP BY 1, 2, 3, 4");
    let installed = |record: &Record| Installed {
        on: record.name(0),
        name: record.text(2).to_owned(),
        header: Header::in_sql(record.text(3), &log.schema),
        enabled: record.flag(4),
        identity: record.text(5).to_owned(),
    };
    Ok(connection.records(query).await?.iter().map(installed).collect())
}

pub(super) async fn storage<DB: Adapter>(
    connection: &mut Connection<DB>,
    tables: &[&TableName],
) -> Result<Vec<(TableName, Storage)>> {
    let mut query = Statement::new(Postgres, STORAGE).returning("ttti");
    query.list(", ", tables, |s, table| {
        _ = s.push("to_regclass(").bind_text(&name(table)).push(")")
    });
    query.push(")");
    let storage = |record: &Record| {
        let (identity, is_written_through_others) = (record.text(2).to_owned(), record.flag(3));
        (record.name(0), Storage { identity, is_written_through_others, ..Storage::default() })
    };
    Ok(connection.records(query).await?.iter().map(storage).collect())
}

fn name(table: &TableName) -> String {
    qualified(Postgres, "", &table.schema, &table.name)
}

fn function_name(target: &Target<'_>) -> String {
    qualified(Postgres, "", &target.log.schema, &target.prefix(""))
}

/// Quotes text whatever it holds, and whatever the session's settings.
fn dollar_quoted(text: &str) -> String {
    let mut tag = "$rapidash".to_owned();
    while text.contains(&tag) {
        tag.push('_');
    }
    format!("{tag}${text}{tag}$")
}

pub(super) fn triggers(target: &Target<'_>, storage: &Storage) -> Vec<Definition> {
    let (table, function) = (name(target.table), function_name(target));
    // It makes the trigger depend on the log, which then cannot be dropped from under it.
    let needs_log = format!("WHEN ({}::regclass IS NOT NULL)", dollar_quoted(&name(target.log)));
    let trigger = |role: &str, events: &str, each: &str, enable: &str| {
        let name = format!("{}_{role}", target.prefix(""));
        let mut create = vec![
            format!("DROP TRIGGER IF EXISTS {name} ON {table}"),
            format!(
                "CREATE TRIGGER {name} AFTER {events} ON {table} {each} {needs_log} EXECUTE FUNCTION {function}()"
            ),
        ];
        if !enable.is_empty() {
            create.push(format!("ALTER TABLE {table} ENABLE {enable} TRIGGER {name}"));
        }
        Definition { on: target.table.clone(), name, create, is_derived: false }
    };
    let statement = |role, event, rows| {
        trigger(role, event, &format!("REFERENCING {rows} FOR EACH STATEMENT"), "")
    };
    let row = |role, enable| trigger(role, "INSERT OR UPDATE OR DELETE", "FOR EACH ROW", enable);
    let truncate = trigger("truncate", "TRUNCATE", "FOR EACH STATEMENT", "ALWAYS");
    match storage.is_written_through_others {
        // A statement that names a partition, or a parent, fires no statement trigger of this table.
        true => vec![row("row", "ALWAYS"), truncate],
        // Logical replication fires only row triggers.
        false => vec![
            statement("insert", "INSERT", "NEW TABLE AS new_rows"),
            statement("update", "UPDATE", "OLD TABLE AS old_rows NEW TABLE AS new_rows"),
            statement("delete", "DELETE", "OLD TABLE AS old_rows"),
            row("replica", "REPLICA"),
            truncate,
        ],
    }
}

/// Replacing it locks no table. The block that catches errors writes nothing, so that it takes no
/// transaction id of its own.
pub(super) fn function(target: &Target<'_>) -> Vec<String> {
    let row = |of: &str| target.row(|column| value(of, column));
    let first = |rows| format!("(SELECT {} FROM {rows} r LIMIT {})", row("r"), MAX_ROWS + 1);
    let [too_many, truncated, failed] =
        [Reason::Rows, Reason::Truncate, Reason::BadRecord].map(Reason::recorded);
    let gather = |rows: &str, most: usize| {
        format!(
            "recorded := (SELECT CASE WHEN count(*) > {most} THEN '{too_many}' ELSE string_agg(k, ';') END \
             FROM ({rows}) AS changed (k));"
        )
    };
    let both = format!("{} UNION ALL {}", first("old_rows"), first("new_rows"));
    let body = format!(
        "
DECLARE
    recorded text;
    counted bigint;
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        counted := coalesce(nullif(current_setting('{counter}', true), ''), '0')::bigint + 1;
        IF counted > {MAX_ROWS} + 1 THEN
            RETURN NULL;
        END IF;
        recorded := set_config('{counter}', counted::text, true);
    END IF;
    BEGIN
        IF TG_LEVEL = 'ROW' THEN
            recorded := CASE WHEN counted > {MAX_ROWS} THEN '{too_many}' ELSE concat_ws(';',
                CASE WHEN TG_OP <> 'INSERT' THEN {old} END,
                CASE WHEN TG_OP <> 'DELETE' THEN {new} END) END;
        ELSIF TG_OP = 'UPDATE' THEN
            {updated}
        ELSIF TG_OP = 'INSERT' THEN
            {inserted}
        ELSIF TG_OP = 'DELETE' THEN
            {deleted}
        ELSE
            recorded := '{truncated}';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        recorded := '{failed}';
    END;
    IF recorded IS NOT NULL THEN
        INSERT INTO {log} (header, key_values) VALUES ('{header}', recorded);
    END IF;
    RETURN NULL;
END
",
        counter = target.prefix("").replace('_', ".rows_"),
        old = row("OLD"),
        new = row("NEW"),
        updated = gather(&both, 2 * MAX_ROWS),
        inserted = gather(&first("new_rows"), MAX_ROWS),
        deleted = gather(&first("old_rows"), MAX_ROWS),
        log = name(target.log),
        header = target.header(),
    );
    let has_floats = target.header.columns.iter().any(|column| column.encoding == Encoding::Float);
    let digits = if has_floats { " SET extra_float_digits = 3" } else { "" };
    let function = function_name(target);
    // The table's owner needs it to add a partition.
    let grant = format!(
        "BEGIN EXECUTE {} || (SELECT relowner::regrole::text FROM pg_class WHERE oid = {}::regclass); END",
        dollar_quoted(&format!("GRANT EXECUTE ON FUNCTION {function}() TO ")),
        dollar_quoted(&name(target.table)),
    );
    vec![
        format!(
            "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER \
             SET search_path = pg_catalog, pg_temp{digits} AS {}",
            dollar_quoted(&body)
        ),
        format!("REVOKE ALL ON FUNCTION {function}() FROM PUBLIC"),
        format!("DO {}", dollar_quoted(&grant)),
    ]
}

fn value(row: &str, column: &RecordedColumn) -> String {
    let name = format!("{row}.{}", quoted(Postgres, &column.name));
    let hex = |bytes: String| format!("encode({bytes}, 'hex')");
    // In two parts, since `extract` gave a float before PostgreSQL 14.
    let micros = |ty| {
        format!(
            "trunc(extract(epoch FROM date_trunc('second', {name}::{ty}))::numeric * 1000000 \
             + extract(microseconds FROM {name}::{ty})::int % 1000000)::text"
        )
    };
    let (letter, text) = match column.encoding {
        Encoding::Integer => ('i', format!("{name}::text")),
        Encoding::Boolean => ('i', format!("{name}::bool::int::text")),
        Encoding::Float => ('f', format!("{name}::float8::text")),
        Encoding::Decimal => ('d', format!("{name}::text")),
        Encoding::Lowercase => {
            ('x', hex(format!("convert_to(lower({name}::text COLLATE \"default\"), 'UTF8')")))
        }
        Encoding::Bytes => ('x', hex(name.clone())),
        Encoding::Uuid => ('x', hex(format!("uuid_send({name})"))),
        Encoding::Timestamp => ('t', micros("timestamp")),
        Encoding::ZonedTimestamp => ('t', micros("timestamptz")),
        Encoding::Time => ('t', micros("time::interval")),
        Encoding::Text | Encoding::Weights | Encoding::Dynamic => {
            ('s', hex(format!("convert_to({name}::text, 'UTF8')")))
        }
    };
    format!("coalesce('{letter}' || {text}, '~')")
}

/// Drops the functions of this log's triggers, once those are gone.
pub(super) async fn function_drops<DB: Adapter>(
    connection: &mut Connection<DB>,
    log: &TableName,
) -> Result<Vec<String>> {
    let head = "SELECT proname::text FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace \
                WHERE proname ~ '^rapidash_([0-9a-f]{16}|take_changes)$' AND nspname = ";
    let mut query = Statement::new(Postgres, head).returning("t");
    query.bind_text(&log.schema);
    let drop = |it: &Record| {
        format!("DROP FUNCTION {}()", qualified(Postgres, "", &log.schema, it.text(0)))
    };
    Ok(connection.records(query).await?.iter().map(drop).collect())
}
