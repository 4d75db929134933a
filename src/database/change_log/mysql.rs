//! The triggers of MySQL and MariaDB, which fire for each row.

use std::collections::BTreeSet;

use super::recording::{Installed, Storage};
use super::{Definition, MAX_ROWS, Target, qualified, quoted};
use crate::Result;
use crate::change_log::{Encoding, Header, Reason, RecordedColumn};
use crate::database::{Adapter, Connection, Record, Statement};
use crate::schema::catalog::{Catalog, TableName};
use crate::schema::sql_type::Dialect::MySql;

/// A number that the server never gives twice, as a `BIGINT`.
pub(super) const UNIQUE_NUMBER: &str = "UUID_SHORT() & 9223372036854775807";

pub(super) async fn installed<DB: Adapter>(
    connection: &mut Connection<DB>,
    log: &TableName,
    catalog: &Catalog,
) -> Result<Vec<Installed>> {
    let schemas: BTreeSet<_> = catalog.names.iter().map(|it| &it.schema).collect();
    let mut installed = Vec::new();
    for schema in schemas {
        let head = "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, TRIGGER_NAME, ACTION_STATEMENT, \
            CAST(UNIX_TIMESTAMP(CREATED) AS CHAR) FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ";
        let mut query = Statement::once(MySql, head).returning("ttttt");
        query.bind_text(schema);
        let insert = format!("INSERT INTO {} ", name(schema, log));
        let records = connection.records(query).await?;
        installed.extend(records.iter().filter(|it| it.text(3).contains(&insert)).map(|it| {
            Installed {
                on: it.name(0),
                name: it.text(2).to_owned(),
                header: Header::in_sql(it.text(3), &log.schema),
                enabled: true,
                identity: it.text(4).to_owned(),
            }
        }));
    }
    Ok(installed)
}

/// The tables of other databases whose triggers write to `log`. Only MySQL's catalog leaves them out.
pub(crate) async fn distant_writers<DB: Adapter>(
    connection: &mut Connection<DB>,
    log: &TableName,
) -> Result<Vec<TableName>> {
    if DB::DIALECT != MySql {
        return Ok(Vec::new());
    }
    let query = "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT \
        FROM information_schema.TRIGGERS WHERE TRIGGER_NAME LIKE 'rapidash%'";
    let records = connection.records(Statement::once(MySql, query).returning("ttt")).await?;
    let insert = format!("INSERT INTO {} ", name("", log));
    let writers = records.iter().filter(|it| it.text(2).contains(&insert)).map(|it| it.name(0));
    Ok(Vec::from_iter(writers.collect::<BTreeSet<_>>()))
}

/// `TRUNCATE` fires no trigger. It shows only in InnoDB's ids, which take the PROCESS privilege.
pub(super) async fn storage<DB: Adapter>(
    connection: &mut Connection<DB>,
    tables: &[&TableName],
) -> Result<Vec<(TableName, Storage)>> {
    let flavour = Statement::once(MySql, "SELECT VERSION() LIKE '%MariaDB%'").returning("i");
    let view =
        if connection.int(flavour).await? != 0 { "INNODB_SYS_TABLES" } else { "INNODB_TABLES" };
    let query = format!(
        "SELECT NAME, CONCAT(TABLE_ID, ':', SPACE) FROM information_schema.{view} ORDER BY TABLE_ID"
    );
    let ids = match connection.records(Statement::once(MySql, &query).returning("tt")).await {
        Err(error) if error.has_state(&["42"]) => Vec::new(),
        ids => ids?,
    };
    let mut storage = Vec::new();
    for &table in tables {
        let spellings = [
            [&table.schema, &table.name].map(String::clone),
            [&table.schema, &table.name].map(|it| file_name(it)),
        ];
        let spellings = spellings.map(|parts| parts.join("/"));
        // A partition's name follows a `#`.
        let is_own =
            |it: &&Record| spellings.iter().any(|own| it.text(0).split('#').next() == Some(own));
        let own: Vec<_> = ids.iter().filter(is_own).map(|it| it.text(1)).collect();
        let mut identity = own.join(" ");
        if own.is_empty() {
            let mut probe = Statement::once(MySql, "SELECT EXISTS (SELECT 1 FROM ").returning("i");
            probe.table(table).push(")");
            identity = match connection.int(probe).await {
                // Another build's table, which this user may not read.
                Err(error) if error.has_state(&["42"]) => String::new(),
                has_rows => has_rows?.to_string(),
            };
        }
        storage.push((
            table.clone(),
            Storage { identity, hides_truncate: own.is_empty(), ..Storage::default() },
        ));
    }
    Ok(storage)
}

/// As InnoDB spells a name whose letters are ASCII.
fn file_name(name: &str) -> String {
    let spell = |c: char| match c.is_ascii_alphanumeric() || c == '_' {
        true => c.to_string(),
        false => format!("@{:04x}", u32::from(c)),
    };
    name.chars().map(spell).collect()
}

/// A table, as a trigger in `schema` names it.
pub(super) fn name(schema: &str, table: &TableName) -> String {
    qualified(MySql, schema, &table.schema, &table.name)
}

pub(super) fn triggers(target: &Target<'_>) -> Vec<Definition> {
    let row =
        |of| target.row(|column| value(&format!("{of}.{}", quoted(MySql, &column.name)), column));
    let both = format!("CONCAT({}, ';', {})", row("OLD"), row("NEW"));
    let events = [("insert", row("NEW")), ("update", both), ("delete", row("OLD"))];
    let recorder = Recorder { target, on: target.table };
    let trigger = |(role, values): (&str, String)| {
        recorder.trigger(
            role,
            "",
            &format!("AFTER {}", role.to_uppercase()),
            &recorder.record(&values),
        )
    };
    events.map(trigger).into()
}

/// Writes the SQL that records rows of the target from a trigger on some table.
pub(super) struct Recorder<'a> {
    pub(super) target: &'a Target<'a>,
    pub(super) on: &'a TableName,
}

impl Recorder<'_> {
    /// Its name changes with its meaning, so a new one can be in place before the old one goes.
    pub(super) fn trigger(&self, role: &str, meaning: &str, event: &str, body: &str) -> Definition {
        let (target, on) = (self.target, self.on);
        let own_name = format!("{}_{role}", target.prefix(&[&target.header(), meaning].concat()));
        let create = format!(
            "CREATE TRIGGER IF NOT EXISTS {} {event} ON {} FOR EACH ROW BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION {};
    {body}
END",
            qualified(MySql, &target.log.schema, &on.schema, &own_name),
            name(&target.log.schema, on),
            self.insert(&format!("'{}'", Reason::BadRecord.recorded())),
        );
        Definition {
            on: on.clone(),
            name: own_name,
            create: vec![create],
            is_derived: !meaning.is_empty(),
        }
    }

    /// A trigger keeps the type that a variable had in the first session to fire it. Without the cast
    /// that can be a decimal, and MySQL 8.4 then crashes in a session that lacks the variable.
    fn insert(&self, values: &str) -> String {
        format!(
            "INSERT INTO {} (writer, id, written_ms, header, key_values) VALUES \
             (IFNULL(CAST(@rapidash_writer AS SIGNED), 0), {UNIQUE_NUMBER}, UNIX_TIMESTAMP() * 1000, '{}', {values})",
            name(&self.on.schema, self.target.log),
            self.target.header()
        )
    }

    /// Counts the rows of a statement, which its time tells from the one before. A time in whole
    /// seconds may have been set by hand, and so tells nothing.
    pub(super) fn record(&self, values: &str) -> String {
        let prefix = self.target.prefix("");
        format!(
            "IF @{prefix}_time = @@timestamp THEN
        SET @{prefix}_rows = @{prefix}_rows + 1;
    ELSE
        SET @{prefix}_rows = 1, @{prefix}_time = @@timestamp;
    END IF;
    IF @{prefix}_rows <= {MAX_ROWS} OR MICROSECOND(NOW(6)) = 0 THEN
        {};
    ELSEIF @{prefix}_rows = {MAX_ROWS} + 1 THEN
        {};
    END IF;",
            self.insert(values),
            self.insert(&format!("'{}'", Reason::Rows.recorded())),
        )
    }
}

/// `field` is the column, with its row or table.
pub(super) fn value(field: &str, column: &RecordedColumn) -> String {
    let (letter, text) = match column.encoding {
        Encoding::Integer | Encoding::Boolean => ('i', format!("{field} + 0")),
        // MySQL prints all of a float's digits only in JSON.
        Encoding::Float => (
            'f',
            format!(
                "NULLIF(REPLACE(REPLACE(JSON_ARRAY({field} + 0e0), '[', ''), ']', ''), 'null')"
            ),
        ),
        Encoding::Decimal => ('d', format!("{field} + 0")),
        Encoding::Weights => ('x', format!("HEX(WEIGHT_STRING(CONCAT({field})))")),
        Encoding::Bytes | Encoding::Uuid => ('x', format!("HEX({field})")),
        // Nobody looks up a zero date in the cache, and arithmetic on one is an error.
        Encoding::Timestamp => (
            't',
            format!(
                "IF(MONTH({field}) * DAYOFMONTH({field}) > 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {field}), NULL)"
            ),
        ),
        Encoding::ZonedTimestamp => ('t', format!("FLOOR(UNIX_TIMESTAMP({field}) * 1000000)")),
        Encoding::Time => (
            't',
            format!(
                "IF({field} < TIME'00:00:00', -1, 1) * ((HOUR({field}) * 3600 + MINUTE({field}) * 60 \
                 + SECOND({field})) * 1000000 + MICROSECOND({field}))"
            ),
        ),
        Encoding::Text | Encoding::Lowercase | Encoding::Dynamic => {
            ('s', format!("HEX(CONVERT({field} USING utf8mb4))"))
        }
    };
    format!("IFNULL(CONCAT('{letter}', {text}), '~')")
}
