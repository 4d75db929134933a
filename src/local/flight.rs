//! The computations under way in one shard.

use std::sync::{Arc, OnceLock};

use hashbrown::{Equivalent, HashTable};

/// What the callers of one key wait on. `None` tells them to start over.
pub(super) type Outcome<V> = Arc<OnceLock<Option<Arc<V>>>>;

struct Flight<K, V> {
    hash: u64,
    key: K,
    outcome: Outcome<V>,
    /// A write came after the computation began. It stays listed, so that no second one starts.
    superseded: bool,
}

pub(super) struct Flights<K, V>(HashTable<Flight<K, V>>);

impl<K, V> Flights<K, V> {
    pub(super) fn new() -> Self {
        Self(HashTable::new())
    }

    pub(super) fn find<Q: Equivalent<K> + ?Sized>(&self, hash: u64, key: &Q) -> Option<Outcome<V>> {
        self.0.find(hash, |it| key.equivalent(&it.key)).map(|flight| flight.outcome.clone())
    }

    pub(super) fn start(&mut self, hash: u64, key: K) -> Outcome<V> {
        let outcome = Outcome::default();
        let flight = Flight { hash, key, outcome: outcome.clone(), superseded: false };
        self.0.insert_unique(hash, flight, |flight| flight.hash);
        outcome
    }

    /// Ends a computation, and tells whether its value may be stored.
    pub(super) fn finish(&mut self, hash: u64, outcome: &Outcome<V>) -> bool {
        let listed = self.0.find_entry(hash, |flight| Arc::ptr_eq(&flight.outcome, outcome));
        listed.is_ok_and(|listed| !listed.remove().0.superseded)
    }

    pub(super) fn supersede<Q: Equivalent<K> + ?Sized>(&mut self, hash: u64, key: &Q) {
        if let Some(flight) = self.0.find_mut(hash, |flight| key.equivalent(&flight.key)) {
            flight.superseded = true;
        }
    }

    pub(super) fn supersede_all(&mut self) {
        self.0.iter_mut().for_each(|flight| flight.superseded = true);
    }
}
