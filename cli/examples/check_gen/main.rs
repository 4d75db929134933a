//! Checks that what `rapidash gen` prints compiles, warms up and reads its tables, and that a forum's
//! cache stays exact under writes. It is run by `scripts/check-gen`, which removes the example that it
//! writes.

#[path = "../../tests/command/database.rs"]
mod database;
#[path = "../../../examples/chinook/scripts.rs"]
mod scripts;

use std::path::{Path, PathBuf};
use std::process::Command;

use database::{Database, KINDS, Kind};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The library's package has every crate that generated code can need.
const EXAMPLE: &str = "generated_check";

#[tokio::main]
async fn main() -> Result<()> {
    let this = std::env::current_exe()?;
    let examples = this.parent().ok_or("run scripts/check-gen")?;
    let chinook =
        std::env::args_os().nth(1).map(|folder| scripts::Scripts::read(Path::new(&folder)));
    let chinook = chinook.transpose()?;

    let mut cases = Vec::new();
    for kind in KINDS {
        cases.push(("awkward", Database::awkward(kind).await));
        let Some(scripts) = &chinook else { continue };
        let database = Database::new(kind).await;
        let script = match kind {
            Kind::MySql => &scripts.mysql,
            Kind::Postgres => &scripts.postgres,
            Kind::Sqlite => &scripts.sqlite,
        };
        database.run(script).await;
        cases.push(("chinook", database));
    }

    let rapidash = examples.join("../rapidash");
    let (mut modules, mut calls) = (String::new(), String::new());
    for (schema, database) in &cases {
        let name = format!("{schema}_{:?}", database.kind).to_lowercase();
        modules += &module(&name, database, generate(&rapidash, database)?);
        calls += &format!("{name}::check().await?;\n");
    }
    let mut forums = Vec::new();
    for kind in KINDS {
        let databases = [forum(kind).await, forum(kind).await, forum(kind).await];
        let (name, models) =
            (format!("forum_{kind:?}").to_lowercase(), generate(&rapidash, &databases[0])?);
        modules += &format!(
            "mod {name} {{
                type Db = sqlx::{kind:?};
                mod models {{ include!({:?}); }}
                include!(\"../cli/examples/check_gen/forum.rs\");
            }}\n",
            models.path
        );
        calls += &format!("{name}::check({:?}).await?;\n", databases.each_ref().map(|it| &it.url));
        forums.push(databases);
    }
    let main =
        format!("#[tokio::main]\nasync fn main() -> rapidash::Result<()> {{\n{calls}Ok(())\n}}\n");
    let head =
        "//! Written by scripts/check-gen.\n#![deny(warnings)]\n#![allow(unreachable_pub)]\n";
    std::fs::write(format!("examples/{EXAMPLE}.rs"), [head, &modules, &main].concat())?;
    run(Command::new("cargo").args(["build", "--workspace", "--example", EXAMPLE]))?;
    print!("{}", run(&mut Command::new(examples.join(EXAMPLE)))?);
    Ok(())
}

async fn forum(kind: Kind) -> Database {
    let database = Database::new(kind).await;
    let schema = match kind {
        Kind::MySql => include_str!("../../tests/schemas/forum/mysql.sql"),
        Kind::Postgres => include_str!("../../tests/schemas/forum/postgres.sql"),
        Kind::Sqlite => include_str!("../../tests/schemas/forum/sqlite.sql"),
    };
    database.run(schema).await;
    database.run(include_str!("../../tests/schemas/forum/rows.sql")).await;
    database
}

/// What `gen` printed, with no edit.
struct Models {
    /// A temporary file.
    path: PathBuf,
    structs: Vec<String>,
}

fn generate(rapidash: &Path, database: &Database) -> Result<Models> {
    let url = &database.url;
    let output = run(Command::new(rapidash).args(["gen", "--json", "--database-url", url]))?;
    let output: serde_json::Value = serde_json::from_str(&output)?;
    let path = database.folder.path().join("models.rs");
    std::fs::write(&path, output["code"].as_str().ok_or("no code")?)?;
    Ok(Models { path, structs: serde_json::from_value(output["structs"].clone())? })
}

/// A module that warms the structs up, and reads their tables.
fn module(name: &str, database: &Database, Models { path, structs }: Models) -> String {
    let url = &database.url;
    let reads: String = structs
        .iter()
        .map(|it| format!("rows += read::<models::{it}>(&cache).await?;\n"))
        .collect();
    let backend = format!("sqlx::{:?}", database.kind);
    format!(
        "mod {name} {{
            mod models {{ include!({path:?}); }}

            async fn read<T: rapidash::Model>(cache: &rapidash::Cache<{backend}>) -> rapidash::Result<usize> {{
                Ok(<T as rapidash::Queryable>::query().fetch_all(cache).await?.len())
            }}

            pub async fn check() -> rapidash::Result<()> {{
                let pool = sqlx::Pool::<{backend}>::connect({url:?}).await?;
                let cache = models::register(rapidash::Cache::builder(pool).install_triggers().servers([\"memory://\"])).warm_up().await?;
                let mut rows = 0;
                {reads}
                assert!(rows > 0);
                println!(\"{name}: warmed up {{}} cached tables, and read {{rows}} rows\", cache.status().tables.len());
                cache.close().await;
                Ok(())
            }}
        }}\n"
    )
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.stderr(std::process::Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{} failed", command.get_program().display()).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
