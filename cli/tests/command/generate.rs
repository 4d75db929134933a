//! What `gen` says. `scripts/check-gen` shows that it compiles and warms up.

use crate::database::{Database, KINDS, Kind};
use crate::support::rapidash;

/// On one line, so that neither indentation nor the wrapping of comments matters.
fn flat(code: &str) -> String {
    code.split_whitespace().filter(|word| *word != "//").collect::<Vec<_>>().join(" ")
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn awkward_schemas_get_structs_and_comments() {
    let common = [
        r#"#[rapidash(table = "users", unique(email), index(plan))] pub struct Users {"#,
        "#[rapidash(default)] pub plan: i",
        "#[rapidash(generated)] pub doubled:",
        "#[rapidash(secret)] to keep it out of logs. pub password_hash: Option<String>",
        "few distinct values: 2 in a sample of 200 rows",
        "primary_key(b, a)",
        "index(r#gen, self_)",
        "pub struct OptionRow",
        "pub struct NewUsers2 {",
        r#"#[rapidash(column = "2fa")] pub column_2fa"#,
        "pub user_id_2:",
        r#""keyless" has no primary key"#,
        r#""paying" is a view"#,
        "stands in",
        "add `.install_triggers()` to the builder",
        "#[rapidash(primary_key, generated)] pub id:",
        "pub flag: Option<bool>",
    ];
    for kind in KINDS {
        let database = Database::awkward(kind).await;
        let own: &[_] = match kind {
            Kind::MySql => &[
                "pub id: u64",
                "index(body)",
                "pub mood: KindsMood",
                "pub place: Option<Vec<u8>>",
                "uncached::<Plain>",
                "not for lookups",
            ],
            Kind::Postgres => &[
                "is partial",
                "on an expression",
                "Option<Vec<Mood>>",
                "unique(uid)",
                "known for interval",
                "uncached::<Plain>",
                "uncached::<EventsEarly>",
            ],
            Kind::Sqlite => &[
                "is partial",
                "on an expression",
                "Option<NaiveDateTime>",
                "pub struct Plain { #[rapidash(primary_key)] pub id",
            ],
        };
        let code = rapidash(&database.url, &["gen"]).text();
        for part in common.iter().chain(own) {
            assert!(flat(&code).contains(part), "{kind:?} lacks {part}:\n{code}");
        }
        assert!(
            !code.contains("\npub struct */") && !code.contains("\npub struct Keyless"),
            "{code}"
        );

        rapidash(&database.url, &["migrate"]).text();
        let module = rapidash(&database.url, &["gen", "--json"]).json();
        assert_eq!(module["code"], code);
        for absent in ["rapidash_control", "rapidash_changes", "_sqlx_migrations", ".trigger("] {
            assert!(!code.contains(absent), "{kind:?} has {absent}:\n{code}");
        }
        assert!(module["features"].as_array().unwrap().contains(&"decimal".into()), "{module}");

        let chosen = rapidash(&database.url, &["gen", "PAIRS", "users", "pairs", "--json"]).json();
        assert_eq!(chosen["structs"], serde_json::json!(["Pairs", "Users"]));
        rapidash(&database.url, &["gen", "usres"]).fails_with("did you mean `users`?");
        let hostile = rapidash(&database.url, &["gen", "it's \u{1b}[31m"]).fails_with("no table");
        assert_eq!((hostile.err.lines().count(), hostile.err.contains('\u{1b}')), (1, false));
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn other_schemas_are_named() {
    for kind in [Kind::MySql, Kind::Postgres] {
        let database = Database::new(kind).await;
        database.run("CREATE SCHEMA billing; CREATE TABLE billing.bills (id INT PRIMARY KEY); CREATE TABLE bills (n INT PRIMARY KEY)").await;
        let other = r#"#[rapidash(table = "bills", schema = "billing")]"#;
        assert!(!rapidash(&database.url, &["gen"]).text().contains("billing"));
        assert!(rapidash(&database.url, &["gen", "--schema", "billing"]).text().contains(other));
        let both = rapidash(&database.url, &["gen", "bills", "billing.bills"]).text();
        assert!(both.contains(&format!("{other}\npub struct Bills2")), "{both}");
    }
}

#[tokio::test]
async fn a_key_has_at_most_eight_columns_and_a_sample_ten_thousand_rows() {
    let database = Database::new(Kind::Sqlite).await;
    for (table, count) in [("eight", 8), ("nine", 9)] {
        let key = (0..count).map(|n| format!("c{n}")).collect::<Vec<_>>().join(", ");
        let columns = format!("{key},").replace(',', " INT NOT NULL,");
        database.run(&format!("CREATE TABLE {table} ({columns} PRIMARY KEY ({key}))")).await;
    }
    let long = "CREATE TABLE long (id INTEGER PRIMARY KEY, odd INT);
        CREATE INDEX long_odd ON long (odd);
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i <= 10000)
        INSERT INTO long SELECT i, i % 2 FROM n";
    database.run(long).await;
    let code = rapidash(&database.url, &["gen"]).text();
    assert!(code.contains("\npub struct Eight") && !code.contains("\npub struct Nine"), "{code}");
    assert!(flat(&code).contains("in a sample of 10000 rows"), "{code}");
}
