//! Counts of what a keyspace has done.

use crate::observe::counters;

counters! {
    /// What one [`Keyspace`](crate::Keyspace) has done in this process. Subtract two for the time between.
    KeyspaceStats {
        /// Keys that were fresh in the local tier.
        local_hits,
        /// Keys that were fresh on a server.
        remote_hits,
        /// Keys that no tier had.
        misses,
        /// Answers that were stale, or failover copies.
        stale,
        /// Calls of a loader, each for one key or many.
        loads,
        /// Those that failed, panicked or timed out.
        load_failures,
    }
}
