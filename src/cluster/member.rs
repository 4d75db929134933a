//! What a process that serves rows brings to the cluster.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::env::Uptime;
use super::state::Mode;
use crate::schema::key::IndexSpec;

#[derive(Default)]
pub(crate) struct Member {
    /// Its own list of virtual nodes, sorted. With none, it joins whatever ring there is.
    pub(super) vnodes: Vec<String>,
    /// The lease that it was configured with.
    pub(super) lease: Option<Duration>,
    pub(crate) indexes: Mutex<Vec<DeclaredIndex>>,
    /// When it last had entries to invalidate.
    pub(crate) last_write: Mutex<Option<Uptime>>,
}

/// An index that this process wants to read, and the mode for its table if that has none yet.
#[derive(Debug, Clone)]
pub(crate) struct DeclaredIndex {
    pub(crate) index: Arc<IndexSpec>,
    pub(crate) mode: Mode,
}

impl Member {
    pub(crate) fn new(
        vnodes: Vec<String>,
        lease: Option<Duration>,
        indexes: Vec<DeclaredIndex>,
    ) -> Self {
        Self { vnodes, lease, indexes: indexes.into(), last_write: Mutex::default() }
    }
}
