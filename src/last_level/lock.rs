//! A lock between processes, which expires if its owner does not release it.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::remote::Remote;
use super::routed_key::{RoutedKey, confirm, name_of};
use crate::routing::keys::ItemKind;
use crate::store::{Op, Reply};
use crate::{Error, ErrorKind, Result};

/// A held lock. Dropping it releases it in the background.
///
/// It is an item on a cache server, so it is lost if that server restarts or evicts it, or if the
/// ring changes. Use it to avoid duplicate work, and the database's locks to keep data right.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Lock {
    /// `None` once it has been released or handed on.
    remote: Option<Remote>,
    name: String,
    token: String,
}

/// Pauses that grow from 2 ms to 50 ms, for watching a key that another process is working on.
pub(super) struct Backoff {
    pause: Duration,
    deadline: Option<Instant>,
}

impl Backoff {
    pub(super) fn new(patience: Duration) -> Self {
        Self { pause: Duration::from_millis(2), deadline: Instant::now().checked_add(patience) }
    }

    /// `false`, at once, if the patience has run out.
    pub(super) async fn pause(&mut self) -> bool {
        let now = Instant::now();
        let left = self.deadline.map_or(self.pause, |end| end.saturating_duration_since(now));
        if !left.is_zero() {
            tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0).min(left)).await;
        }
        self.pause = (self.pause * 2).min(Duration::from_millis(50));
        !left.is_zero()
    }
}

/// Releases a lock or load lock that was dropped. If too many are being released, it is left to expire.
pub(super) fn release_later<T>(release: impl Future<Output = T> + Send + 'static) {
    static ROOM: Semaphore = Semaphore::const_new(16_384);
    if let (Ok(runtime), Ok(permit)) = (Handle::try_current(), ROOM.try_acquire()) {
        runtime.spawn(async move { drop((release.await, permit)) });
    }
}

/// Seeded by the operating system, so that processes which start together do not draw alike.
pub(super) fn unique() -> u64 {
    RandomState::new().hash_one(()).max(1)
}

impl Remote {
    /// Takes the lock called `name` for at least `ttl`, waiting up to `wait` for it.
    ///
    /// # Errors
    ///
    /// [`Locked`](ErrorKind::Locked) if another owner still has it, or
    /// [`Unavailable`](ErrorKind::Unavailable) if its server does not answer.
    pub async fn lock(&self, name: &str, ttl: Duration, wait: Duration) -> Result<Lock> {
        self.lock_in("", name, ttl, wait).await
    }

    pub(super) async fn lock_in(
        &self,
        scope: &str,
        name: &str,
        ttl: Duration,
        wait: Duration,
    ) -> Result<Lock> {
        let token = format!("{:016x}{:016x}", unique(), unique());
        // Made first, so that a caller who is cancelled in mid-request releases what it may have taken.
        let mut lock = self.resume_lock_in(scope, name, &token);
        let mut backoff = Backoff::new(wait);
        loop {
            let router = self.router();
            let at = RoutedKey::of(&router, ItemKind::Lock, &lock.name)?;
            if confirm(&router, at.add(lock.token.as_bytes(), ttl)).await? != Reply::Refused {
                return Ok(lock);
            }
            if !backoff.pause().await {
                lock.remote = None;
                let message = "another owner holds the lock; wait longer, or try later";
                return Err(Error::new(ErrorKind::Locked, message));
            }
        }
    }

    /// The lock that [`Lock::into_token`] gave this token for, perhaps in another process.
    pub fn resume_lock(&self, name: &str, token: &str) -> Lock {
        self.resume_lock_in("", name, token)
    }

    pub(super) fn resume_lock_in(&self, scope: &str, name: &str, token: &str) -> Lock {
        let name = name_of(&self.scope(scope), name);
        Lock { remote: Some(self.clone()), name, token: token.to_owned() }
    }
}

/// Renews or, with no TTL, deletes the lock. `false` if `owner` no longer has it.
async fn settle(remote: &Remote, name: &str, owner: &str, ttl: Option<Duration>) -> Result<bool> {
    let router = remote.router();
    let at = RoutedKey::of(&router, ItemKind::Lock, name)?;
    let Reply::Found(value, token) = &confirm(&router, at.get()).await? else { return Ok(false) };
    let op = Op::compare_and_set(&at.key, Some(token), ttl.map(|ttl| (&**value, ttl)));
    Ok(value == owner && confirm(&router, (at.server, op)).await? != Reply::Refused)
}

impl Lock {
    /// The text that proves ownership.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Leaves the lock held, for [`Remote::resume_lock`] or until it expires.
    pub fn into_token(mut self) -> String {
        self.remote = None;
        std::mem::take(&mut self.token)
    }

    /// Holds it for `ttl` from now. `false` if it had already been lost.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) if its server does not answer.
    pub async fn extend(&self, ttl: Duration) -> Result<bool> {
        let Some(remote) = &self.remote else { return Ok(false) };
        settle(remote, &self.name, &self.token, Some(ttl)).await
    }

    /// Releases it. `false` if it had already been lost, so that another owner may have had it.
    ///
    /// # Errors
    ///
    /// As for [`extend`](Self::extend). The lock then stays until it expires.
    pub async fn release(mut self) -> Result<bool> {
        let Some(remote) = &self.remote else { return Ok(false) };
        let released = settle(remote, &self.name, &self.token, None).await;
        self.remote = None;
        released
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(remote) = self.remote.take() {
            let (name, token) = (std::mem::take(&mut self.name), std::mem::take(&mut self.token));
            release_later(async move { settle(&remote, &name, &token, None).await });
        }
    }
}
