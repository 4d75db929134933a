//! Follows the commands on one connection, to know what they write and when a read must go as it is.

use redis::Cmd;

use super::commands::{Effect, effect, words};

#[derive(Default)]
pub(super) struct Session {
    watching: bool,
    /// Between `MULTI` and its end: the writes that have yet to run.
    queued: Option<Written>,
    /// After `SELECT`, `AUTH` and the like, what it may read is not certain: they may have failed, and
    /// a reconnect undoes them. And a write that awaits no reply must not be overtaken.
    moved: bool,
}

#[derive(Default)]
pub(super) struct Written {
    pub(super) keys: Vec<Vec<u8>>,
    pub(super) unnamed: bool,
}

impl Session {
    /// Whether a read may be answered by anything but this connection's own request.
    pub(super) fn is_plain(&self) -> bool {
        !self.watching && self.queued.is_none() && !self.moved
    }

    /// Adds what `command` writes now to `written`, as far as a policy `covers` it.
    pub(super) fn follow(
        &mut self,
        command: &Cmd,
        covers: impl Fn(&[u8]) -> bool,
        written: &mut Written,
    ) {
        self.moved |= command.is_no_response();
        let mut note = |keys: usize, unnamed: bool| {
            let written = self.queued.as_mut().unwrap_or(written);
            let keys = words(command).skip(1).take(keys).filter(|key| covers(key));
            written.keys.extend(keys.map(<[u8]>::to_vec));
            written.unnamed |= unnamed;
        };
        match effect(command) {
            Effect::WritesFirst => note(1, false),
            Effect::WritesAny => note(usize::MAX, false),
            Effect::WritesUnnamed => note(usize::MAX, true),
            Effect::Watch => self.watching = true,
            Effect::Unwatch => self.watching = false,
            Effect::Multi => _ = self.queued.get_or_insert_default(),
            Effect::End => {
                let queued = self.take_queued();
                written.keys.extend(queued.keys);
                written.unnamed |= queued.unnamed;
                self.watching = false;
            }
            Effect::Select => self.moved = true,
            Effect::Get | Effect::ReadsFirst | Effect::ReadsAll | Effect::Nothing => {}
        }
    }

    pub(super) fn is_queueing(&self) -> bool {
        self.queued.is_some()
    }

    /// For when a reply shows that a reconnect or `RESET` has ended the transaction.
    pub(super) fn take_queued(&mut self) -> Written {
        self.queued.take().unwrap_or_default()
    }

    /// An atomic pipeline has its own `MULTI` and `EXEC`, which end a watch.
    pub(super) fn end_watch(&mut self) {
        self.watching = false;
    }
}
