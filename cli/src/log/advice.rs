//! Why a read was not a hit, in plain words, and what to do about it.

use rapidash::observe::Step;

/// The cause and the advice for a step that missed or bypassed the cache.
pub(super) fn explain(step: &Step) -> (&'static str, &'static str) {
    match &*step.reason {
        "" if step.level == "last" => (
            "The key had no fresh value.",
            "Expected once per key. If the same keys keep missing, raise the TTL or use refresh_ahead.",
        ),
        "" => (
            "The entry was not cached: it was new, written, expired or evicted.",
            "Expected once per entry. If the same ones keep missing, raise the TTL or the servers' memory, or preload.",
        ),
        "no_index" => (
            "No declared index has an equality or IN filter on each of its columns.",
            "Declare an index on the filtered columns, or make a small table read_only.",
        ),
        "uncached" => (
            "The table is registered as uncached.",
            "Register it as read_write or read_only to cache it.",
        ),
        "requested" => (
            "The query calls bypass_cache.",
            "Remove the call, unless something writes the table without invalidating it.",
        ),
        "row_lock" => (
            "The query takes row locks, which only the database can give.",
            "Lock only where you must; optimistic locking reads from the cache.",
        ),
        "raw_sql" => (
            "The query has LIKE or raw SQL, which only the database can evaluate.",
            "Use typed conditions, or fetch by an index and filter the rows in Rust.",
        ),
        "too_many_keys" => {
            ("The query names too many index entries.", "Split its IN lists into smaller batches.")
        }
        "comparison" => (
            "Only the database knows how these values compare or sort.",
            "The query's explain() names the column. Give it a binary collation, or sort in Rust.",
        ),
        "too_large" => (
            "The entry has more than max_rows rows, or is larger than 900 KiB.",
            "Query by a more selective index, or raise max_rows.",
        ),
        "mode" => (
            "The table's mode, or an index that is still being added, keeps reads on the database.",
            "Set the mode to On once every writer uses the library.",
        ),
        "shadow" => (
            "The table is in Shadow mode, where hits are only compared.",
            "Set the mode to On once the count of mismatches stays still.",
        ),
        "schema_changed" => (
            "The table no longer matches its struct.",
            "Deploy a build whose struct matches the table.",
        ),
        "own_write" => (
            "The transaction had written these rows, and only the database has its changes.",
            "Read before writing, or keep the row that you wrote.",
        ),
        "isolation" => (
            "The transaction is stricter than READ COMMITTED.",
            "Use the default isolation where you need no snapshot.",
        ),
        "retry" => (
            "The transaction was being retried, and a retry reads the database.",
            "If that is frequent, shorten the transaction or lock the contended rows.",
        ),
        "reloading" => (
            "The read-only table was due a reload while the transaction held a connection.",
            "If that is frequent, the table changes too often: make it read_write.",
        ),
        "being_written" => (
            "Another transaction was committing a write to the entry.",
            "Nothing, unless it is frequent: then the entry changes too often to be worth its index.",
        ),
        "being_filled" => (
            "Another reader was loading the entry, and this one could not wait for it.",
            "If that is frequent, speed up the query or preload the entry.",
        ),
        "not_loaded" => (
            "The cache's own connections were busy or failed, so the pool answered and nothing was kept.",
            "Look for a warning in cache.status(). If there is none, raise max_bypass_reads.",
        ),
        "unavailable" => (
            "The cache server failed, was too slow, or its breaker was open.",
            "Check the server in cache.status(), and the timeout.",
        ),
        "fenced" => (
            "The entry has no server in use: it is fenced after a fault, or still joining.",
            "Check the server in cache.status(). It comes back into use by itself once it answers.",
        ),
        "lapsed" => (
            "The process had not read the control table for a whole lease.",
            "Check that the database is reachable, and that the process is not starved of CPU.",
        ),
        _ => ("This build does not know the reason.", "Upgrade the rapidash command."),
    }
}

/// What to do about a statement that runs many times in a row.
pub(super) fn for_repeat(command: &str) -> &'static str {
    match command {
        "insert" => "Write the rows at once with insert_many.",
        "update" | "delete" => "Where the rows get the same change, use one query with is_in.",
        _ => "Ask for all the keys at once with is_in, fetch_each or fetch_grouped.",
    }
}
