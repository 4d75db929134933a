//! A file gives exactly what the builder calls give.

use std::time::Duration;

use super::{example, read};
use crate::config::cache::Settings;
use crate::hot_keys::{HotKeyOptions, Keys, LocalCopy};
use crate::local::{Expiry, Local, Policy};
use crate::{Breaker, Effects, Keyspace, Locking, Mode, Retry, TableOptions};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn the_manuals_example_reads_the_same_however_it_is_saved() {
    let clean = read(example()).unwrap();
    let users = TableOptions::default().ttl(secs(1800)).locking(Locking::Pessimistic);
    assert_eq!(clean.0.cache.tables["users"], users);
    assert_eq!(clean.0.servers.servers[1].weight, Some(2));
    for saved in [
        format!("\u{feff}{}", example().replace('\n', "\r\n")),
        example().replace('\n', " \t\n\n  "),
        example().replace("pessimistic", "PESSIMISTIC").replace("30m", " 30 Min "),
        example().replace("\"30m\"", "'0.5h'").trim().to_owned(),
    ] {
        assert_eq!(read(saved).unwrap().0.cache, clean.0.cache);
    }
}

#[test]
fn the_caches_settings() {
    let config = read(
        "lease = '2s'
        max_bypass_reads = 3
        schema_check_interval = '4s'
        value_ttl = '5s'
        values_on = 'values'
        pin_keys = [{ pattern = 'b*', server_set = 'b' }, { pattern = 'a*', server_set = 'a' }]
        retry = { attempts = 6, backoff = { first = '7s', longest = '8s' } }
        defaults = { ttl = '9s', jitter = 0.2, max_rows = 10, server_set = 'rows' }
        triggers.users = { stamp = [], log = ['audit'] }
        [tables.'shop.users']
        jitter = 1
        locking = 'none'
        initial_mode = 'InvalidateOnly'
        verify = 0.3
        server_set = ''
        shard_by = 'team'",
    );
    let defaults = TableOptions::default().ttl(secs(9)).jitter(0.2).max_rows(10).server_set("rows");
    let users = defaults.clone().jitter(1.0).locking(Locking::None).verify(0.3);
    let users = users.initial_mode(Mode::InvalidateOnly).server_set("").shard_by("team");
    let triggers =
        [("stamp".into(), Effects::same_row()), ("log".into(), Effects::tables(["audit"]))];
    let expected = Settings {
        install_triggers: false,
        lease: Some(secs(2)),
        max_bypass_reads: Some(3),
        schema_check_interval: Some(secs(4)),
        value_ttl: Some(secs(5)),
        values_on: Some("values".into()),
        pins: vec![("b*".into(), "b".into()), ("a*".into(), "a".into())],
        retry: Some(Retry::default().attempts(6).backoff(secs(7), secs(8))),
        defaults: Some(defaults),
        tables: [("shop.users".into(), users)].into(),
        triggers: [("users".into(), triggers.into())].into(),
    };
    assert_eq!(config.unwrap().0.cache, expected);
}

#[test]
fn the_breaker() {
    let new = Breaker::new;
    for (keys, breaker) in [
        ("enabled = true", new()),
        ("enabled = false", Breaker::disabled()),
        ("failure_rate = 0.1", new().failure_rate(0.1)),
        ("slow_calls = { duration = '1s', rate = 0.2 }", new().slow_calls(secs(1), 0.2)),
        ("count_window = 7", new().count_window(7)),
        ("time_window = '7s'", new().time_window(secs(7))),
        ("minimum_calls = 7", new().minimum_calls(7)),
        ("open_duration = '7s'", new().open_duration(secs(7))),
        ("half_open_calls = 7", new().half_open_calls(7)),
    ] {
        assert_eq!(read(format!("breaker.{keys}")).unwrap().0.servers.breaker, Some(breaker));
    }
}

#[test]
fn hot_keys() {
    let config = read(
        "[hot_keys]
        error_rate = 0.01
        top = 2
        window = '3s'
        decay = 0.4
        threshold = 5
        sample = 6
        history = 7
        share_reads = false
        splits = [{ key = 'a', servers = 2 }, { pattern = 'b*', servers = 3 }, { keyspace = 'c', servers = 4 }]
        local_copies = [
            { table = 'd', stale_for_up_to = '8s', jitter = 0.9, capacity = 10, refresh_ahead = '1s' },
            { rows = 'e*', stale_for_up_to = '9s' },
        ]",
    );
    let copy = LocalCopy::stale_for_up_to(secs(8)).jitter(0.9).capacity(10).refresh_ahead(secs(1));
    let expected = HotKeyOptions::default()
        .error_rate(0.01)
        .top(2)
        .window(secs(3))
        .decay(0.4)
        .threshold(5)
        .sample(6)
        .history(7)
        .share_reads(false)
        .split(Keys::key("a"), 2)
        .split(Keys::pattern("b*"), 3)
        .split(Keys::keyspace("c"), 4)
        .local_copy(Keys::table("d"), copy)
        .local_copy(Keys::rows("e*"), LocalCopy::stale_for_up_to(secs(9)));
    assert_eq!(config.unwrap().0.servers.hot_keys, Some(expected));
}

#[test]
fn a_keyspace() {
    let config = read(
        "[keyspaces.a]
        remote = false
        ttl = '1s'
        jitter = 0.2
        cache_missing = '3s'
        stale_while_revalidate = '4s'
        refresh_ahead = '5s'
        drop_on_error = true
        soft_timeout = '6s'
        load_timeout = '7s'
        locking = 'pessimistic'
        write_at_once = true",
    )
    .unwrap();
    let expected = Keyspace::<str, u8>::builder("a")
        .ttl(secs(1))
        .jitter(0.2)
        .cache_missing(secs(3))
        .stale_while_revalidate(secs(4))
        .refresh_ahead(secs(5))
        .drop_on_error()
        .soft_timeout(secs(6))
        .load_timeout(secs(7))
        .locking(Locking::Pessimistic)
        .write_at_once();
    let given = config.keyspace::<str, u8>("a", &config).unwrap();
    assert_eq!(format!("{given:?}"), format!("{expected:?}"));
}

#[test]
fn a_local_cache() {
    let config = read(
        "[local_caches.a]
        capacity = 10
        policy = 'two-queue'
        shards = 2
        purge_interval = '3s'
        ttl = '4s'
        jitter = 0.5
        expiry = 'after_read'",
    );
    let expected = Local::<u8, u8>::new(10).policy(Policy::TwoQueue).shards(2);
    let expected =
        expected.purge_interval(secs(3)).ttl(secs(4)).jitter(0.5).expiry(Expiry::AfterRead);
    let given = config.unwrap().local::<u8, u8>("a").unwrap();
    assert_eq!(format!("{given:?}"), format!("{expected:?}"));
}
