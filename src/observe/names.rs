//! Every metric. `docs/observing.md` lists the same.

pub(crate) struct Metric<const LABELS: usize> {
    pub(crate) name: &'static str,
    pub(super) labels: [&'static str; LABELS],
    pub(super) help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident $name:literal [$($label:ident),*] $help:literal;)*) => {$(
        pub(crate) const $constant: &Metric<{ <[&str]>::len(&[$(stringify!($label)),*]) }> =
            &Metric { name: concat!("rapidash_", $name), labels: [$(stringify!($label)),*], help: $help };
    )*};
}

metrics! {
    HITS "hits_total" [table, index, level] "Reads that a cache level answered";
    MISSES "misses_total" [table, index, level] "Reads that the cache had no entry for";
    BYPASSES "bypasses_total" [table, index, level, reason] "Reads that the database answered without a fill";
    FILLS "fills_total" [table, index] "Entries stored after a miss";
    INVALIDATIONS "invalidations_total" [table] "Entries invalidated or written through by commits";
    TABLE_INVALIDATIONS "table_invalidations_total" [table, reason] "Times that a whole table was invalidated";
    CHANGE_LOG_RECORDS "change_log_records" [] "Records in the change log at the last poll, up to 20,000";
    CHANGE_LOG_LAG "change_log_lag_milliseconds" [] "The age of the oldest of them";
    RELAYED "change_log_relayed_total" [] "Records that this process passed on to the cache servers";
    TABLE_LOADS "table_loads_total" [table] "Times that a first-level table was loaded";
    CONFLICTS "conflicts_total" [table] "Writes refused because their row had changed since it was read";
    VERIFIED "verified_total" [table, index] "Hits that were compared with the database";
    MISMATCHES "mismatches_total" [table, index] "Entries that differed from the database, and were repaired";
    STATEMENTS "statements_total" [kind] "Statements sent to the database for the application";
    DATABASE_SECONDS "database_seconds" [] "How long those statements took";
    SERVER_SECONDS "server_seconds" [server] "How long round trips to a cache server took";
    SERVER_ERRORS "server_errors_total" [server] "Round trips that failed or timed out";
    BREAKER_OPEN "server_breaker_open" [server] "1 from when the server's circuit breaker opens until it closes";
    HEALTH "server_health" [server, state] "1 for the state that a server is in: up, fenced or warming";
    FENCES "fences_total" [server] "Times that this process fenced a cache server";
    KEY_ACCESSES "key_accesses_total" [] "Reads of cache-server keys, estimated from the detector's sample";
    HOT_KEYS "hot_keys" [] "Keys that are hot";
    HOT_READS "hot_key_reads_total" [policy] "Reads that a hot-key policy answered: shared, local_copy or split";
    STALE "stale_total" [table] "A keyspace's answers that were stale, or failover copies";
    LOADS "loads_total" [table] "Calls of a keyspace's loader";
    LOAD_FAILURES "load_failures_total" [table] "Loads that failed, panicked or timed out";
    LOG_DROPPED "log_dropped_total" [] "Steps that the access log had no room for, or could not write";
}
