//! Each number and duration is taken at its upper bound, and refused past it.

use super::{read, refusal};

#[test]
fn a_setting_past_its_bound_is_told_the_range() {
    let copy = "hot_keys.local_copies = [{ key = 'a', stale_for_up_to";
    let cases = [
        ("timeout = '#'", "1m", "61s"),
        ("lease = '#'", "1m", "61s"),
        ("schema_check_interval = '#'", "1day", "25h"),
        ("value_ttl = '#'", "10years", "11years"),
        ("server_retries = #", "100", "101"),
        ("max_bypass_reads = #", "1000000", "1000001"),
        ("servers = [{ url = 'memory://', weight = # }]", "100", "101"),
        ("defaults.max_rows = #", "1000000", "1000001"),
        ("breaker.count_window = #", "1000000", "1000001"),
        ("breaker.minimum_calls = #", "1000000", "1000001"),
        ("breaker.half_open_calls = #", "1000000", "1000001"),
        ("retry.attempts = #", "4294967295", "4294967296"),
        ("keyspaces.a.compress_above = #", "1073741824", "1073741825"),
        ("local_caches.a.capacity = #", "1000000000000", "1000000000001"),
        ("local_caches.a = { capacity = 1, shards = # }", "1024", "1025"),
        ("local_caches.a = { capacity = 1, ttl = '1s', purge_interval = '#' }", "30days", "31days"),
        ("hot_keys.error_rate = #", "0.1", "0.11"),
        ("hot_keys.top = #", "10000", "10001"),
        ("hot_keys.window = '#'", "1h", "61m"),
        ("hot_keys.decay = #", "0.999", "1"),
        ("hot_keys.threshold = #", "1099511627776", "1099511627777"),
        ("hot_keys.sample = #", "1024", "1025"),
        ("hot_keys.history = #", "1000", "1001"),
        ("hot_keys.splits = [{ key = 'a', servers = # }]", "64", "65"),
        (&format!("{copy} = '#' }}]"), "1h", "61m"),
        (&format!("{copy} = '1s', capacity = # }}]"), "100000", "100001"),
    ];
    for (setting, most, past) in cases {
        read(setting.replace('#', most)).unwrap();
        let error = refusal(setting.replace('#', past));
        assert!(error.ends_with(&format!(" to {most}")), "{error}");
    }
}

#[test]
fn a_name_has_at_most_200_bytes() {
    let section = |length| format!("[keyspaces.{}]", "a".repeat(length));
    read(section(200)).unwrap();
    let error = refusal(section(201));
    assert!(error.contains("1 to 200 bytes"), "{error}");
}
