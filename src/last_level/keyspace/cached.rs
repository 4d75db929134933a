//! What a loading call returns.

use std::sync::Arc;

/// A value from a loading call.
#[derive(Debug)]
pub struct Cached<V> {
    pub(super) value: Arc<V>,
    pub(super) stale: bool,
}

impl<V> Cached<V> {
    /// Whether it is past its TTL, or is the failover copy.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// The shared value.
    pub fn into_arc(self) -> Arc<V> {
        self.value
    }
}

impl<V> Clone for Cached<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), stale: self.stale }
    }
}

impl<V> std::ops::Deref for Cached<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}
