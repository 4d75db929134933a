//! Turns the cache's counters into events, as a process may be killed at any time.

use std::collections::HashMap;

use rapidash::observe::Measure;
use rapidash::{Backend, Cache};

use crate::history::Event;

/// What has been reported so far.
#[derive(Default)]
pub(crate) struct Counters {
    hits: u64,
    /// By the metric's labels.
    whole_tables: HashMap<Vec<(&'static str, String)>, u64>,
}

impl Counters {
    pub(super) fn new_hits<DB: Backend>(&mut self, cache: &Cache<DB>) -> Option<Event> {
        let hits = cache.stats().hits;
        let new = hits - std::mem::replace(&mut self.hits, hits);
        (new > 0).then_some(Event::Hits(new))
    }

    pub(crate) fn new_whole_tables<DB: Backend>(&mut self, cache: &Cache<DB>) -> Vec<Event> {
        let mut events = Vec::new();
        for sample in cache.metrics().samples {
            if sample.name == "rapidash_table_invalidations_total"
                && let Measure::Counter(count) = sample.measure
            {
                let new =
                    count - self.whole_tables.insert(sample.labels.clone(), count).unwrap_or(0);
                let reason = sample.label("reason").to_owned();
                events.extend((new > 0).then_some(Event::WholeTables(reason, new)));
            }
        }
        events
    }
}
