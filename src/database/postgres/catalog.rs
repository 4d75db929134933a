//! Reads `pg_catalog`.

use sqlx::Postgres;

use crate::Result;
use crate::database::{Connection, KnownCollations, Record, Statement, TableRequest};
use crate::schema::Value;
use crate::schema::catalog::{
    Action, Catalog, CatalogColumn, CatalogTable, Comparison, ForeignKey, Links, Nature, Supply,
    Trigger, UniqueKey, Verbs,
};
use crate::schema::collation::{Collation, Weights};
use crate::schema::fold::Fold;
use crate::schema::form::Form;
use crate::schema::sql_type::{Class, Dialect, SqlType};

/// The queries about particular tables select from `wanted`: a position and a table's oid.
const TABLES: &str = "SELECT position, nspname::text, relname::text, relrowsecurity::int,
        (relkind NOT IN ('r', 'p') OR relispartition)::int,
        (relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))::int
    FROM wanted JOIN pg_class c ON c.oid = wanted.oid JOIN pg_namespace n ON n.oid = relnamespace";

const COLUMNS: &str = "SELECT position, attname::text, format_type(atttypid, atttypmod), e.typname::text,
        quote_ident(nspname) || '.' || quote_ident(e.typname), (b.typcategory = 'A')::int,
        (attnotnull OR t.typnotnull)::int,
        (atthasdef OR attidentity <> '' OR t.typdefault IS NOT NULL)::int,
        (attidentity = 'a' OR attgenerated <> '')::int,
        (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = e.oid)::text,
        (e.typtype = 'e')::int, coalesce(collisdeterministic, true)::int,
        CASE WHEN getdatabaseencoding() <> 'UTF8' THEN NULL
            WHEN collprovider = 'c' THEN collcollate::text
            WHEN collprovider = 'd' THEN (SELECT datcollate::text FROM pg_database d
                WHERE datname = current_database() AND coalesce(to_json(d) ->> 'datlocprovider', 'c') = 'c')
        END,
        (pg_type_is_visible(e.oid) AND getdatabaseencoding() = 'UTF8')::int
    FROM wanted
    JOIN pg_attribute ON attrelid = wanted.oid AND attnum > 0 AND NOT attisdropped
    JOIN pg_type t ON t.oid = atttypid
    JOIN pg_type b ON b.oid = (WITH RECURSIVE chain AS (SELECT t.oid, t.typbasetype UNION ALL
        SELECT p.oid, p.typbasetype FROM pg_type p JOIN chain ON p.oid = chain.typbasetype)
        SELECT oid FROM chain WHERE typbasetype = 0)
    JOIN pg_type e ON e.oid = (WITH RECURSIVE chain AS (
        SELECT oid, typbasetype FROM pg_type WHERE oid = CASE WHEN b.typcategory = 'A' THEN b.typelem ELSE b.oid END
        UNION ALL SELECT p.oid, p.typbasetype FROM pg_type p JOIN chain ON p.oid = chain.typbasetype)
        SELECT oid FROM chain WHERE typbasetype = 0)
    JOIN pg_namespace n ON n.oid = e.typnamespace
    LEFT JOIN pg_collation co ON co.oid = attcollation
    ORDER BY position, attnum";

const UNIQUE_KEYS: &str =
    "SELECT position, indexrelid::int8, attname::text, pg_get_expr(indpred, indrelid),
        (to_json(i) ->> 'indnullsnotdistinct' = 'true')::int,
        (indimmediate AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = indrelid))::int
    FROM wanted JOIN pg_index i ON indrelid = wanted.oid
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
    WHERE indisunique AND indisvalid AND indexprs IS NULL ORDER BY 1, 2, 3";

/// Tables by oid. A partition goes by its root's name, which is the one that structs map.
const NAMES: &str = "WITH names AS (SELECT c.oid, nspname::text AS schema, r.relname::text AS name,
        c.relispartition, r.relkind = 'p' AS partitioned FROM pg_class c
    JOIN pg_class r ON r.oid = CASE WHEN c.relispartition THEN pg_partition_root(c.oid) ELSE c.oid END
    JOIN pg_namespace n ON n.oid = r.relnamespace WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
    AND nspname NOT IN ('pg_catalog', 'information_schema')) ";

/// `SET NULL` on only some of a key's columns is followed as `SET DEFAULT` is.
const FOREIGN_KEYS: &str = "SELECT k.oid::int8, c.schema, c.name, p.schema, p.name, ca.attname::text, pa.attname::text,
        CASE WHEN to_json(k) ->> 'confdelsetcols' IS NULL THEN confdeltype::text ELSE 'd' END, confupdtype::text,
        (ca.attcollation = pa.attcollation AND (ca.atttypid = pa.atttypid
            OR ARRAY[ca.atttypid, pa.atttypid]::regtype[] <@ '{int2,int4,int8}'
            OR ARRAY[ca.atttypid, pa.atttypid]::regtype[] <@ '{text,varchar}'))::int,
        (NOT pa.attnotnull)::int,
        (p.relispartition OR p.partitioned AND current_setting('server_version_num')::int < 150000)::int
    FROM pg_constraint k JOIN names c ON c.oid = conrelid JOIN names p ON p.oid = confrelid
    CROSS JOIN unnest(conkey, confkey) AS pair (child, parent)
    JOIN pg_attribute ca ON (ca.attrelid, ca.attnum) = (conrelid, child)
    JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (confrelid, parent)
    WHERE contype = 'f' AND conparentid = 0 ORDER BY 1, 6";

/// An update that moves a row to another partition deletes and inserts it.
const TRIGGERS: &str = "SELECT schema, name, tgname::text, tgdeferrable::int, concat_ws(' ',
            CASE WHEN tgtype & 4 > 0 THEN 'INSERT' END, CASE WHEN tgtype & 8 > 0 THEN 'DELETE' END,
            CASE WHEN tgtype & 16 > 0 OR partitioned THEN 'UPDATE' END)
        FROM pg_trigger JOIN names ON names.oid = tgrelid WHERE NOT tgisinternal
    UNION SELECT schema, name, rulename::text, 0, CASE ev_type WHEN '2' THEN 'UPDATE' WHEN '3' THEN 'INSERT' ELSE 'DELETE' END
        FROM pg_rewrite JOIN names ON names.oid = ev_class ORDER BY 1, 2, 3, 4, 5";

const INHERITANCE: &str = "SELECT p.schema, p.name, c.schema, c.name FROM pg_inherits
    JOIN names p ON p.oid = inhparent JOIN names c ON c.oid = inhrelid WHERE NOT c.relispartition ORDER BY 1, 2, 3, 4";

const HIDDEN: &str = "SELECT DISTINCT schema, name FROM pg_constraint JOIN names ON names.oid = conrelid
    WHERE contype = 'f' AND conparentid = 0 AND (row_security_active(conrelid)
        OR NOT has_table_privilege(conrelid, 'SELECT') OR NOT has_any_column_privilege(conrelid, 'UPDATE')) ORDER BY 1, 2";

const GENERATED: &str = "SELECT DISTINCT schema, name, attname::text FROM pg_attrdef JOIN names ON names.oid = adrelid
    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE attgenerated <> '' ORDER BY 1, 2, 3";

pub(super) async fn read(
    connection: &mut Connection<Postgres>,
    wanted: &[TableRequest<'_>],
    learned: &mut KnownCollations,
) -> Result<Catalog> {
    let quoted = |wanted: &TableRequest<'_>| {
        let mut name = Statement::new(Dialect::Postgres, "");
        name.list(".", wanted.schema.into_iter().chain([wanted.table]), |s, part| _ = s.name(part));
        Value::Text(name.text.into())
    };
    let about_wanted = |query: &str, columns: &str| {
        let mut s = Statement::new(
            Dialect::Postgres,
            "WITH wanted AS (SELECT n - 1 AS position, to_regclass(name)::oid AS oid FROM unnest(",
        );
        s.bind(
            Value::Array(wanted.iter().map(quoted).collect()),
            &SqlType { array: true, ..SqlType::TEXT },
        );
        s.push(") WITH ORDINALITY AS w (name, n)) ").push(query);
        s.returning(columns)
    };
    let tables = connection.records(about_wanted(TABLES, "ittiii")).await?;
    let columns = connection.records(about_wanted(COLUMNS, "ittttiiiitiiti")).await?;
    let keys = connection.records(about_wanted(UNIQUE_KEYS, "iittii")).await?;

    let citext_key = ("citext".to_owned(), false);
    if columns.iter().any(|column| column.text(3) == "citext" && column.flag(13))
        && !learned.contains_key(&citext_key)
    {
        learned.insert(citext_key.clone(), learn_lowercase(connection).await?);
    }
    let citext = learned.get(&citext_key);
    let table = |position: i64| {
        let table = tables.iter().find(|table| table.int(0) == position)?;
        let keys = keys
            .chunk_by(|a, b| (a.int(0), a.int(1)) == (b.int(0), b.int(1)))
            .filter(|key| key[0].int(0) == position);
        Some(CatalogTable {
            name: table.name(1),
            columns: columns
                .iter()
                .filter(|c| c.int(0) == position)
                .map(|c| column(c, citext))
                .collect(),
            unique_keys: keys.map(unique_key).collect(),
            nature: match () {
                () if table.flag(4) => Nature::View,
                () if table.flag(5) => Nature::Parent,
                () if table.flag(3) => Nature::RowSecurity,
                () => Nature::Plain,
            },
        })
    };
    let tables = (0..).take(wanted.len()).map(table).collect();
    let names = connection
        .records(about_all("SELECT DISTINCT schema, name FROM names ORDER BY 1, 2", "tt"))
        .await?;
    Ok(Catalog {
        tables,
        links: read_links(connection).await?,
        names: names.iter().map(|name| name.name(0)).collect(),
        ..Catalog::default()
    })
}

fn unique_key(parts: &[Record]) -> UniqueKey {
    UniqueKey {
        columns: parts.iter().map(|part| part.text(2).into()).collect(),
        condition: Some(parts[0].text(3).to_owned()).filter(|sql| !sql.is_empty()),
        nulls_equal: parts[0].flag(4),
        is_arbiter: parts[0].flag(5),
    }
}

fn about_all(query: &str, columns: &str) -> Statement {
    Statement::new(Dialect::Postgres, &[NAMES, query].concat()).returning(columns)
}

async fn read_links(connection: &mut Connection<Postgres>) -> Result<Links> {
    let references = connection.records(about_all(FOREIGN_KEYS, "ittttttttiii")).await?;
    let triggers = connection.records(about_all(TRIGGERS, "tttit")).await?;
    let inheritance = connection.records(about_all(INHERITANCE, "tttt")).await?;
    let hidden = connection.records(about_all(HIDDEN, "tt")).await?;
    let generated = connection.records(about_all(GENERATED, "ttt")).await?;
    let foreign_key = |parts: &[Record]| ForeignKey {
        child: parts[0].name(1),
        parent: parts[0].name(3),
        columns: parts.iter().map(|part| (part.text(5).into(), part.text(6).into())).collect(),
        on_delete: Action::parse(parts[0].text(7)),
        on_update: Action::parse(parts[0].text(8)),
        ends_alike: parts.iter().all(|part| part.flag(9)),
        parent_nullable: parts.iter().any(|part| part.flag(10)),
        parent_moves: parts[0].flag(11),
        refers_to_primary_key: false,
    };
    Ok(Links {
        foreign_keys: references.chunk_by(|a, b| a.int(0) == b.int(0)).map(foreign_key).collect(),
        triggers: triggers
            .iter()
            .map(|t| Trigger {
                table: t.name(0),
                name: t.text(2).into(),
                deferred: t.flag(3),
                fired_by: Verbs::among(t.text(4).split(' ')),
            })
            .collect(),
        inheritance: inheritance.iter().map(|pair| (pair.name(0), pair.name(2))).collect(),
        hidden: hidden.iter().map(|table| table.name(0)).collect(),
        computed: Vec::new(),
        self_updating: generated
            .iter()
            .map(|column| (column.name(0), column.text(2).into()))
            .collect(),
    })
}

fn column(record: &Record, citext: Option<&Comparison>) -> CatalogColumn {
    let (type_name, array) = (record.text(3), record.flag(5));
    let int = |bits| Class::Int { bits, signed: true };
    let class = match type_name {
        _ if record.flag(10) => Class::Enum,
        "bool" => Class::Bool,
        "int2" => int(16),
        "int4" => int(32),
        "int8" => int(64),
        "float4" => Class::Float { bits: 32 },
        "float8" => Class::Float { bits: 64 },
        "numeric" => Class::Decimal,
        "text" | "varchar" | "bpchar" | "citext" => Class::Text,
        "bytea" => Class::Bytes,
        "uuid" => Class::Uuid,
        "json" | "jsonb" => Class::Json,
        "date" => Class::Date,
        "time" => Class::Time,
        "timestamp" => Class::Timestamp { zoned: false },
        "timestamptz" => Class::Timestamp { zoned: true },
        _ => Class::Other,
    };
    let labels: Vec<String> = serde_json::from_str(record.text(9)).unwrap_or_default();
    let (deterministic, locale) = (record.flag(11), record.text(12));
    let comparison = match class {
        _ if array || !deterministic => Comparison::NONE,
        Class::Json | Class::Other => Comparison::NONE,
        Class::Enum => Comparison::full(Collation::Labels(labels.clone().into())),
        // Off the search path, `=` would be text's and not citext's.
        Class::Text if type_name == "citext" => {
            citext.filter(|_| record.flag(13)).cloned().unwrap_or(Comparison::NONE)
        }
        Class::Text => {
            let collation =
                if type_name == "bpchar" { Collation::TrimSpaces } else { Collation::Binary };
            let bytewise = matches!(locale, "C" | "POSIX" | "C.UTF-8" | "C.utf8");
            if bytewise { Comparison::full(collation) } else { Comparison::equality(collation) }
        }
        _ => Comparison::full(Collation::Binary),
    };
    CatalogColumn {
        name: record.text(1).to_owned(),
        declared: record.text(2).to_owned(),
        ty: SqlType { class, array, cast: Some(record.text(4).to_owned().into()) },
        nullable: !record.flag(6),
        supply: match (record.flag(8), record.flag(7)) {
            (true, _) => Supply::Always,
            (_, true) => Supply::Default,
            _ => Supply::Nothing,
        },
        labels,
        precision: None,
        comparison,
        formatted: class == Class::Other && !super::session::PLAIN_TYPES.contains(&type_name),
        settings: String::new(),
        form: Ok(Form::Native),
        default: None,
        volatile: false,
    }
}

/// Learns `lower`, except for the characters whose case depends on their neighbours.
async fn learn_lowercase(connection: &mut Connection<Postgres>) -> Result<Comparison> {
    let query = "SELECT json_object_agg(chr(n), lower(chr(n) COLLATE \"default\"))::text FROM generate_series(1, 131071) AS n \
        WHERE n NOT BETWEEN 55296 AND 57343 AND lower(chr(n) COLLATE \"default\") <> chr(n)";
    let changed =
        connection.record(Statement::new(Dialect::Postgres, query).returning("t")).await?;
    let Ok(changed) =
        serde_json::from_str::<std::collections::HashMap<char, String>>(changed.text(0))
    else {
        return Ok(Comparison::NONE);
    };
    let mut weights = Weights::new(Fold::Lowercase);
    for c in ('\u{1}'..='\u{1ffff}').filter(|c| !matches!(c, 'Σ' | '\u{300}'..='\u{36f}')) {
        weights.learn(
            c,
            changed.get(&c).map_or(&*c.encode_utf8(&mut [0; 4]), String::as_str).as_bytes(),
        );
    }
    Ok(Comparison::equality(Collation::Weights(weights.into())))
}
