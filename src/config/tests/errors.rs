//! Each mistake gets its line, its key and its fix.

use super::{example, read, refusal};
use crate::Config;

#[test]
fn mistakes_name_their_line_key_and_fix() {
    let cases = [
        ("\n[tables.users]\ntll = '1s'", "3: `tables.users.tll`", "did you mean `ttl`?"),
        ("\n\n[tabels.users]", "3: `tabels`", "did you mean `tables`?"),
        ("Timeout = '1s'", "1: `Timeout`", "did you mean `timeout`?"),
        ("[retry]\nzzz = 1", "2: `retry.zzz`", "use one of `attempts`, `backoff`"),
        ("[defaults]\nlocking = 'pesimistic'", "2: `defaults.locking`", "mean `pessimistic`?"),
        ("[defaults]\ninitial_mode = false", "2: `defaults.initial_mode`", "one of `off`"),
        ("defaults.jitter = 10", "1: `defaults.jitter`", "from 0 to 1"),
        ("defaults.verify = nan", "1: `defaults.verify`", "from 0 to 1"),
        ("server_retries = -1", "1: `server_retries`", "from 0 to 100"),
        ("server_retries = '1'", "1: `server_retries`", "without quotes"),
        ("timeout = 250", "1: `timeout`", "such as \"250ms\""),
        ("timeout = '250'", "1: `timeout`", "with its unit"),
        ("\ntimeout = 250ms", "2: `timeout`", "not valid TOML"),
        ("lease = '2h'", "1: `lease`", "from 50ms to 1m"),
        ("value_ttl = '5M'", "1: `value_ttl`", "`min` or `months`"),
        ("value_ttl = '18446744073709551615s 1000000000ns'", "1: `value_ttl`", "to 10years"),
        ("servers = 'memory://'", "1: `servers`", "a list"),
        ("servers = [\n'memory://',\n'cache:1']", "3: `servers[1]`", "no scheme"),
        ("[[servers]]\nurl = 'memory://'\nweight = 0", "3: `servers[0].weight`", "1 to 100"),
        ("prefix = 'a b'", "1: `prefix`", "at most 16"),
        ("server_sets.'a b' = ['memory://']", "1: `server_sets.a b`", "at most 16"),
        ("server_sets.a = []", "1: `server_sets.a`", "is empty"),
        ("server_sets.fast = ['memory://']\nvalues_on = 'fsat'", "2: `values_on`", "`fast`?"),
        ("\n[local_caches.a]", "2: `local_caches.a`", "needs the key `capacity`"),
        ("[breaker]\nenabled = false\nfailure_rate = 1", "3: `breaker.failure_rate`", "remove"),
        ("[breaker]\ncount_window = 1\ntime_window = '1s'", "2: `breaker.count_window`", "remove"),
        ("retry.backoff = { first = '2s', longest = '1s' }", "1: `retry.backoff`", "swap"),
        ("keyspaces.a.missing_capacity = 1", "1: `keyspaces.a.missing_capacity`", "remove"),
        ("[[hot_keys.splits]]\nservers = 2", "1: `hot_keys.splits[0]`", "exactly one of `key`"),
    ];
    for (text, place, fix) in cases {
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let error = refusal(&text);
            let placed = error.starts_with(&format!("app.toml, line {place}"));
            assert!(placed && error.contains(fix), "{text:?}: {error}");
        }
    }
}

#[test]
fn unknown_names_get_a_suggestion() {
    let config = read(example()).unwrap();
    let keyspace = config.keyspace::<str, u8>("sesions", &config).unwrap_err();
    for error in [keyspace, config.remote_on("session").unwrap_err()] {
        assert!(error.to_string().ends_with("did you mean `sessions`?"), "{error}");
    }
    let error = config.local::<u8, u8>("names").unwrap_err().to_string();
    assert!(error.ends_with("no [local_caches.names]; add it"), "{error}");
}

#[test]
fn files_that_cannot_be_read_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.toml");
    let error = || Config::from_file(&path).unwrap_err().to_string();
    assert!(error().contains("app.toml"));
    std::fs::write(&path, "#".repeat(1 << 20)).unwrap();
    Config::from_file(&path).unwrap();
    std::fs::File::create(&path).unwrap().set_len(1 << 26).unwrap();
    assert!(error().ends_with("app.toml: the configuration is over the limit of 1 MiB"));
    assert!(refusal(b"\n# caf\xe9").contains("line 2: the text is not UTF-8"));
    for deep in ["a = ".to_owned() + &"[".repeat(100_000), "a.".repeat(100_000) + "a = 1"] {
        assert!(refusal(deep).contains("not valid TOML"));
    }
}

#[test]
fn damaged_files_neither_panic_nor_show_the_password() {
    let whole = example().replace("${REDIS_PASSWORD}", "hunter2");
    let (mut random, marks) = (fastrand::Rng::with_seed(1), b"\"'[]{}=,.#$@:/?\n\\ 0\xc3");
    for _ in 0..3000 {
        let mut bytes = whole.clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = marks[random.usize(..marks.len())];
        }
        let shown = format!("{:?}", read(&bytes));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn it_nests_in_an_applications_settings() {
    #[derive(Debug, serde::Deserialize)]
    struct App {
        cache: Config,
    }
    let toml: App = toml::from_str("[cache]\nlease = '2s'").unwrap();
    let json: App = serde_json::from_str(r#"{"cache": {"lease": "2s"}}"#).unwrap();
    for app in [toml, json] {
        assert_eq!(app.cache.0.cache.lease, Some(std::time::Duration::from_secs(2)));
    }
    let error = toml::from_str::<App>("[cache]\nservres = ['redis://:hunter2@a']").unwrap_err();
    let error = error.to_string();
    assert!(error.contains("did you mean `servers`?") && !error.contains("hunter2"), "{error}");
}
