//! A last-level write that can be given a TTL before it is awaited.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::one_off::Change;
use super::values::{Values, encode};
use crate::{Error, ErrorKind, Result};

/// A `set` or `add` that has yet to be awaited.
///
/// It fails with [`Unavailable`](ErrorKind::Unavailable) if a server did not confirm it, and with
/// [`Usage`](ErrorKind::Usage) for a value of more than 900 KiB.
#[must_use = "nothing is stored until this is awaited"]
pub struct Put<'a, R> {
    values: Values<'a>,
    change: fn(Bytes, Duration) -> Change,
    entries: Result<Vec<(String, Bytes)>>,
    answer: fn(Vec<bool>) -> R,
}

impl<'a, R> Put<'a, R> {
    pub(crate) fn new(
        values: Values<'a>,
        change: fn(Bytes, Duration) -> Change,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl Serialize)>,
        answer: fn(Vec<bool>) -> R,
    ) -> Self {
        let entries =
            entries.into_iter().map(|(key, value)| Ok((key.as_ref().to_owned(), encode(&value)?)));
        Self { values, change, entries: entries.collect(), answer }
    }

    /// Keeps the value this long, rather than for [`Builder::value_ttl`](crate::Builder::value_ttl).
    /// It never expires sooner, though a full server may evict it.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.values.ttl = ttl;
        self
    }
}

impl<'a, R: 'a> IntoFuture for Put<'a, R> {
    type Output = Result<R>;
    type IntoFuture = BoxFuture<'a, Result<R>>;

    fn into_future(self) -> Self::IntoFuture {
        let (change, ttl) = (self.change, self.values.ttl);
        Box::pin(async move {
            if ttl.is_zero() {
                let message = "the TTL is zero; to remove a value, delete it";
                return Err(Error::new(ErrorKind::Usage, message));
            }
            let changes = self.entries?.into_iter().map(|(key, bytes)| (key, change(bytes, ttl)));
            self.values.write(changes.collect()).await.map(self.answer)
        })
    }
}

impl<R> std::fmt::Debug for Put<'_, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Put").field("ttl", &self.values.ttl).finish_non_exhaustive()
    }
}
