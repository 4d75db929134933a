//! The hot keys of a set of servers.

use std::sync::Arc;

use super::{Op, Reply, StoreError};
use crate::hot_keys::{HotKeyOptions, Shield};
use crate::observe::Observer;
use crate::{Clock, Result};

/// One for all the servers of a cache or a remote.
#[derive(Clone)]
pub(crate) struct Tracker(pub(crate) Arc<Shield<Reply, StoreError>>);

/// Drops the local copies of the keys that some commands write, however those end.
pub(crate) struct Writing<'a>(&'a Tracker, &'a [Op<'a>]);

impl Tracker {
    pub(crate) fn new(options: HotKeyOptions, observer: &Observer) -> Result<Self> {
        let shield = Shield::for_servers(options, Clock::default())?.metered(observer);
        Ok(Self(Arc::new(shield)))
    }

    pub(crate) fn writing<'a>(&'a self, ops: &'a [Op<'a>]) -> Option<Writing<'a>> {
        self.0.has_copies().then(|| Writing(self, ops))
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.1.iter().filter(|op| op.is_write()).for_each(|op| self.0.0.forget(op.key()));
    }
}
