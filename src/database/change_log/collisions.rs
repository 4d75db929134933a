//! SQLite's `REPLACE` deletes the rows in its way without firing a trigger, so ours look for those first.

use super::quoted;
use crate::Result;
use crate::database::{Adapter, Connection, Record, Statement};
use crate::schema::catalog::TableName;
use crate::schema::sql_type::Dialect::Sqlite;

/// For each unique index, the condition for a row to have the key of `NEW`.
pub(super) async fn collisions<DB: Adapter>(
    connection: &mut Connection<DB>,
    table: &TableName,
) -> Result<Vec<String>> {
    let mut about = async |head: &str, tail: &str, columns: &str| {
        let mut query = Statement::once(Sqlite, head).returning(columns);
        query.bind_text(&table.name).push(tail);
        connection.records(query).await
    };
    let columns = about(
        "SELECT name, iif(\"notnull\", dflt_value, NULL) FROM pragma_table_xinfo(",
        ")",
        "tt",
    )
    .await?;
    let has_row_id =
        about("SELECT 1 FROM pragma_table_list(", ") WHERE schema = 'main' AND NOT wr", "i")
            .await?;
    let parts = about(
        "SELECT i.name, c.name, c.coll, m.sql, c.cid = -2 FROM pragma_index_list(",
        ") i LEFT JOIN sqlite_master m ON m.name = i.name, pragma_index_xinfo(i.name) c \
         WHERE i.\"unique\" AND c.key ORDER BY i.name, c.seqno",
        "tttti",
    );
    let parts = parts.await?;
    // `REPLACE` also gives a column that may not be `NULL` its default.
    let new = |name: &str| {
        let default = columns.iter().find(|it| it.text(0) == name && !it.text(1).is_empty());
        let field = format!("NEW.{}", quoted(Sqlite, name));
        default.map_or(field.clone(), |it| format!("coalesce({field}, {}\n)", it.text(1)))
    };
    let collision = |parts: &[Record]| {
        let (terms, condition) = split_index(parts[0].text(3));
        let equal = parts.iter().enumerate().map(|(at, part)| {
            let Some(term) = terms.get(at).filter(|_| part.flag(4)) else {
                let [name, collation] = [1, 2].map(|at| quoted(Sqlite, part.text(at)));
                return format!("{name} = {} COLLATE {collation}", new(part.text(1)));
            };
            // The term may fail for a row that is outside the index.
            let condition = condition.unwrap_or("1");
            let sql = [term, condition].concat().to_lowercase();
            let named =
                columns.iter().map(|it| it.text(0)).filter(|it| sql.contains(&it.to_lowercase()));
            let row: String =
                named.map(|it| format!(", {} AS {}", new(it), quoted(Sqlite, it))).collect();
            let table = quoted(Sqlite, &table.name);
            format!(
                "({term}\n) = (SELECT {term}\n FROM (SELECT 1{row}) AS {table} WHERE {condition}\n)"
            )
        });
        // Without its condition, a partial index would not be used to find the row.
        Vec::from_iter(condition.map(|sql| format!("({sql}\n)")).into_iter().chain(equal))
            .join(" AND ")
    };
    let is_free = |name: &&str| columns.iter().all(|it| !it.text(0).eq_ignore_ascii_case(name));
    let row_id =
        ["rowid", "_rowid_", "oid"].into_iter().find(is_free).filter(|_| !has_row_id.is_empty());
    let indexes = parts.chunk_by(|a, b| a.text(0) == b.text(0)).map(collision);
    Ok(row_id.map(|name| format!("{name} = NEW.{name}")).into_iter().chain(indexes).collect())
}

/// The terms of an index's definition, less their directions, and its condition.
fn split_index(definition: &str) -> (Vec<&str>, Option<&str>) {
    let (mut terms, mut depth, mut start, mut at) = (Vec::new(), 0, 0, 0);
    while let Some(c) = definition[at..].chars().next() {
        let rest = &definition[at..];
        let pairs = [("'", "'"), ("\"", "\""), ("`", "`"), ("[", "]"), ("--", "\n"), ("/*", "*/")];
        if let Some((open, close)) = pairs.into_iter().find(|it| rest.starts_with(it.0)) {
            at += rest[open.len()..]
                .find(close)
                .map_or(rest.len(), |end| open.len() + end + close.len());
            continue;
        }
        if depth == 1 && matches!(c, ',' | ')') {
            let term = definition[start..at].trim();
            let is_direction =
                |word: &str| ["ASC", "DESC"].iter().any(|it| it.eq_ignore_ascii_case(word));
            let split = term.rfind(|c: char| c.is_whitespace() || c == ')');
            let (head, last) =
                split.and_then(|at| term.split_at_checked(at + 1)).unwrap_or((term, ""));
            terms.push(if is_direction(last) { head.trim_end() } else { term });
            start = at + 1;
        }
        at += c.len_utf8();
        match (c, depth) {
            ('(', 0) => (depth, start) = (1, at),
            ('(', _) => depth += 1,
            (')', 1) => break,
            (')', _) => depth -= 1,
            _ => {}
        }
    }
    let rest = &definition[at..];
    (terms, rest.to_ascii_uppercase().find("WHERE").map(|at| &rest[at + "WHERE".len()..]))
}

#[cfg(test)]
mod tests {
    use super::split_index;

    #[test]
    fn an_index_is_split_around_quotes_comments_and_calls() {
        let sql = "CREATE UNIQUE INDEX \"a(b\" ON t /* ( */ (substr(é, 1, 2)DESC, x || ',)' asc, [desc]) where y > 0";
        assert_eq!(
            split_index(sql),
            (vec!["substr(é, 1, 2)", "x || ',)'", "[desc]"], Some(" y > 0"))
        );
        assert_eq!(split_index(""), (vec![], None));
    }
}
