//! The access log.

use std::sync::mpsc;

use rapidash::observe::{AccessLog, Lane, NotAStep, Step};
use rapidash::{Config, Remote};
use serde_json::json;

use super::Tape;
use crate::support::*;

matrix!(everywhere: a_transaction_is_logged_step_by_step);
matrix!(stores: values_are_logged_on_request, a_file_is_named_in_the_configuration);
matrix!(databases: failures_and_rollbacks_are_logged);

async fn logging<DB: TestDb>(world: &World<DB>, values: bool) -> (Cache<DB>, Tape) {
    let tape = Tape::default();
    world.sql(USERS).await;
    let builder = world.builder().access_log(AccessLog::writer(tape.clone()).values(values));
    (builder.read_write::<User>().warm_up().await.unwrap(), tape)
}

async fn logged<DB: TestDb>(cache: &Cache<DB>, tape: &Tape) -> Vec<Step> {
    cache.remote().flush_log().await;
    tape.steps()
}

fn told<'a>(steps: impl IntoIterator<Item = &'a Step>, to: Lane) -> Vec<String> {
    let tell = |step: &Step| format!("{} {} {}", step.command, step.outcome, step.reason);
    let steps = steps.into_iter().filter(|step| step.to == to);
    steps.map(|step| tell(step).trim_end().to_owned()).collect()
}

async fn a_transaction_is_logged_step_by_step<DB: TestDb>(world: World<DB>) {
    let (cache, tape) = logging(&world, false).await;
    n_of(&cache, 1).await;
    eventually("the fill", async || cache.stats().fills == 1).await;
    let miss = logged(&cache, &tape).await;
    assert_eq!(told(&miss, Lane::Stash), ["select miss"]);
    assert_eq!(told(&miss, Lane::Cache), ["get missing", "lease stored", "fill stored"]);
    assert_eq!(told(&miss, Lane::Db), ["select ok"]);
    assert!(miss.iter().all(|step| step.tx == miss[0].tx && step.values.is_empty()));
    assert!(miss[0].keys[0].ends_with(".users:id:1") && miss[0].server == world.servers[0]);

    let (before, mut tx) = (cache.stats(), cache.begin().await.unwrap());
    let mut user = User::find(1).fetch_one(&mut tx).await.unwrap();
    user.n = Some(5);
    tx.update(&mut user).await.unwrap();
    User::find(1).fetch_one(&mut tx).await.unwrap();
    tx.set("motd", "hello").await.unwrap();
    let id = tx.id().to_owned();
    tx.commit().await.unwrap();
    let (steps, used) = (logged(&cache, &tape).await, cache.stats() - before);
    assert!(steps.iter().all(|step| step.tx == id && step.tx != miss[0].tx));
    assert_eq!(
        told(&steps, Lane::Stash),
        [
            "begin ok",
            "select hit",
            "update ok",
            "select bypass own_write",
            "set staged",
            "commit ok"
        ]
    );
    assert_eq!(
        told(&steps, Lane::Cache),
        ["get found", "mark marked", "release mixed", "set stored"]
    );
    let statements = told(&steps, Lane::Db);
    assert_eq!(statements.len() as u64, used.queries + used.transaction_statements);
    assert_eq!([&statements[0], statements.last().unwrap()], ["begin ok", "commit ok"]);
    assert_eq!(statements[2], "update ok");

    let hit = steps.iter().find(|step| step.outcome == "hit").unwrap();
    assert_eq!((&*hit.level, &*hit.index, hit.count), ("second", "id", Some(1)));
    assert!(hit.table.ends_with(".users") && hit.sql.starts_with("SELECT"));
    assert!(steps.iter().all(|step| step.values.is_empty() && step.arguments.is_empty()));
    let (commit, release) = (steps.last().unwrap(), steps.iter().find(|s| s.command == "release"));
    assert!(commit.at <= release.unwrap().at && commit.us >= release.unwrap().us);
}

async fn values_are_logged_on_request<DB: TestDb>(world: World<DB>) {
    let (cache, tape) = logging(&world, true).await;
    by_email("a@x").fetch_one(&cache).await.unwrap();
    cache.set("long", &"é".repeat(5000)).await.unwrap();
    let ranks = cache.keyspace::<str, Vec<u8>>("ranks").build();
    ranks.get_or_load("eu west", || async { Ok::<_, &str>(vec![1, 2]) }).await.unwrap();
    ranks.get_many(["eu west", "us"]).await.unwrap();

    let steps = logged(&cache, &tape).await;
    let calls: Vec<_> = steps.iter().filter(|step| step.from == Lane::App).collect();
    assert_eq!(
        told(calls.iter().copied(), Lane::Stash),
        ["select miss", "set ok", "get miss", "get mixed"]
    );
    assert_eq!(calls[0].arguments, [json!("a@x")]);
    assert_eq!(calls[0].values, [json!({ "id": 1, "email": "a@x", "team_id": 10, "n": 0 })]);
    assert_eq!(calls[1].values, [json!("<10003 bytes>")]);
    assert_eq!((&*calls[3].table, &calls[3].values), ("ranks", &vec![json!([1, 2]), json!(null)]));
    assert_eq!(json!(calls[3].outcomes), json!({ "hit": 1, "miss": 1 }));
    assert_eq!(told(steps.iter().filter(|step| step.tx == calls[2].tx), Lane::App), ["load ok"]);
    assert!(steps.iter().any(|step| step.to == Lane::Cache && step.keys == ["ranks:eu west"]));
}

async fn failures_and_rollbacks_are_logged<DB: TestDb>(world: World<DB>) {
    let (cache, tape) = logging(&world, false).await;
    let mut tx = cache.begin().await.unwrap();
    let savepoint = tx.savepoint().await.unwrap();
    tx.insert(new_user("a@x", 1)).await.unwrap_err();
    tx.rollback_to(savepoint).await.unwrap();
    drop(tx);
    let steps = logged(&cache, &tape).await;
    let failed = "insert failed UniqueViolation";
    assert_eq!(
        told(&steps, Lane::Stash),
        ["begin ok", "savepoint ok", failed, "rollback_to ok", "rollback ok"]
    );
    assert_eq!(
        told(&steps, Lane::Db),
        ["begin ok", "savepoint ok", failed, "rollback ok", "rollback queued"]
    );
}

async fn a_file_is_named_in_the_configuration<DB: TestDb>(world: World<DB>) {
    let (world, folder) = (world.with_short_lease(), tempfile::tempdir().unwrap());
    let start = async |path: &std::path::Path| {
        let config: Config =
            format!("access_log = {{ to = {path:?}, values = true }}").parse().unwrap();
        world.builder().config(&config).warm_up().await
    };
    assert_fails(start(&folder.path().join("no/log")).await, ErrorKind::Config, "access log");
    let path = folder.path().join("log");
    for n in 0..2 {
        let cache = start(&path).await.unwrap();
        cache.set("key", &n).await.unwrap();
        cache.close().await;
    }
    let text = std::fs::read_to_string(&path).unwrap();
    let values = text.lines().flat_map(|line| Step::parse(line.as_bytes()).unwrap().values);
    assert_eq!(values.collect::<Vec<_>>(), [0, 1]);
    let mode = std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap());
    assert_eq!(mode & 0o777, 0o600);
}

/// Takes nothing until its sender is dropped.
struct Stuck(mpsc::Receiver<()>, Tape);

impl std::io::Write for Stuck {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let _ = self.0.recv();
        self.1.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_stuck_log_blocks_nothing_and_owns_up_to_what_it_dropped() {
    let ((release, stuck), tape) = (mpsc::channel(), Tape::default());
    let log = AccessLog::writer(Stuck(stuck, tape.clone()));
    let remote = Remote::builder(["memory://"]).access_log(log).build().unwrap();
    let keyspace = Keyspace::<str, u8>::builder("k").remote(&remote).build();
    let keys: Vec<_> = (0..32).map(|n| format!("{n:01000}")).collect();
    let (dropped, mut calls) = (|| remote.metrics().sum("rapidash_log_dropped_total", &[]), 0);
    while dropped() < 10 {
        keyspace.get_many(keys.iter().map(String::as_str)).await.unwrap();
        calls += 1;
    }
    drop(release);
    let mut steps = Vec::new();
    eventually("the gap's line", async || {
        steps.extend(tape.steps());
        steps.iter().any(|step| step.command == "dropped")
    })
    .await;
    let gap = steps.pop().unwrap();
    assert_eq!((&*gap.command, gap.count), ("dropped", Some(dropped())));
    assert_eq!(steps.len() as u64 + dropped(), calls + remote.round_trips());
}

#[test]
fn a_log_of_the_first_format_opens_whole() {
    for line in include_str!("../../formats/access-log-1.jsonl").lines() {
        let step = Step::parse(format!("\u{feff}web-1 | {line}\r\n").as_bytes()).unwrap();
        assert_eq!(json!(step), line.parse::<serde_json::Value>().unwrap());
    }
    assert_eq!(Step::parse(br#"{"rapidash":2,"at":"now"}"#), Err(NotAStep::Newer(2)));
    for line in ["", "started", r#"{"level":"info"}"#, r#"{"rapidash":1,"at":17"#] {
        assert_eq!(Step::parse(line.as_bytes()), Err(NotAStep::Foreign));
    }
}
