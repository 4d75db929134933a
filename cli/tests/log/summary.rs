//! What `--json` makes of a log.

use serde_json::{Value, json};

use crate::shop::LOG;
use crate::{line, run, summary};

#[test]
fn the_shop_has_a_bypass_and_a_loop() {
    let summary = summary(&*LOG);
    let reads = ["hit", "miss", "bypass"].map(|it| summary["reads"][it].as_u64().unwrap());
    assert_eq!(reads.iter().sum::<u64>(), 14, "{summary:#}");
    assert!(reads[0] > 0 && reads[1] > 0, "{summary:#}");

    let groups = summary["not_served"].as_array().unwrap();
    let scan = groups.iter().find(|group| group["reason"] == "no_index").unwrap();
    assert_eq!((&scan["table"], &scan["count"]), (&json!("main.orders"), &json!(1)));
    assert!(scan["advice"].as_str().unwrap().starts_with("Declare an index"));

    let [repeat] = &summary["repeats"].as_array().unwrap()[..] else { panic!("{summary:#}") };
    assert_eq!((&repeat["within"], &repeat["longest"]), (&json!("transaction"), &json!(8)));

    let steps: Vec<Value> = LOG.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let slowest = &summary["slowest"][0];
    assert_eq!(slowest["us"].as_u64(), steps.iter().flat_map(|step| step["us"].as_u64()).max());
    assert_eq!(steps[slowest["line"].as_u64().unwrap() as usize - 1]["us"], slowest["us"]);
}

#[test]
fn values_count_by_key_and_queries_by_call() {
    let log = [
        json!({ "count": 50 }),
        json!({ "level": "last", "count": 3 }),
        json!({ "level": "last", "outcome": "mixed", "outcomes": { "stale": 1, "miss": 2 } }),
        json!({ "outcome": "bypass", "reason": "retry" }),
        json!({ "from": "stash", "tx": "", "command": "dropped", "outcome": "failed", "count": 9 }),
    ];
    let summary = summary(log.map(line).concat());
    let reads = json!({ "hit": 4, "stale": 1, "miss": 2, "bypass": 1, "hit_rate": 0.5 });
    assert_eq!(summary["reads"], reads);
    assert_eq!((&summary["dropped"], &summary["failed"]), (&json!(9), &json!(0)));
}

#[test]
fn a_repeat_is_in_one_transaction_or_in_quick_succession() {
    let within = |step: fn(u64) -> Value| {
        let steps = (0..5).map(step).map(|mut step| {
            step["sql"] = json!("S");
            line(step)
        });
        summary(steps.collect::<String>())["repeats"][0]["within"].clone()
    };
    assert_eq!(within(|n| json!({ "at": n * 1_000_000 })), "transaction");
    assert_eq!(
        within(|_| json!({ "from": "stash", "to": "db", "command": "insert" })),
        "transaction"
    );
    assert_eq!(within(|n| json!({ "at": n * 1000, "tx": format!("a-{n}") })), "task");
    assert!(within(|n| json!({ "at": n * 1_000_000, "tx": format!("a-{n}") })).is_null());
    assert!(within(|n| json!({ "tx": format!("a-{n}"), "task": n.to_string() })).is_null());
    assert!(within(|n| json!({ "tx": format!("{n}-1") })).is_null());
    assert!(within(|_| json!({ "level": "first" })).is_null());
}

#[test]
fn terminal_codes_are_escaped_and_read_back_unchanged() {
    let sql = "\x1b\u{9b}2J\u{202e}é";
    let log = line(json!({ "sql": sql }));
    assert!(run(&["--json"], &log).out.contains(r"\u001b\u009b2J\u202eé"));
    assert_eq!(summary(&log)["slowest"][0]["sql"], sql);
}
