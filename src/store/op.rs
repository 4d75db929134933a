//! What every store needs to know about a command before running it.

use std::time::Duration;

use super::{MAX_KEY, MAX_VALUE, Op, Reply, Token};

impl<'a> Op<'a> {
    /// Stores `item` for its TTL, or deletes with `None`, if the key is still as a read found it:
    /// with this token, or absent. Leases are taken, filled and given up by this.
    pub(crate) fn compare_and_set(
        key: &'a str,
        token: Option<&'a Token>,
        item: Option<(&'a [u8], Duration)>,
    ) -> Self {
        match (token, item) {
            (Some(token), Some((value, ttl))) => Self::Swap { key, token, value, ttl: Some(ttl) },
            (None, Some((value, ttl))) => Self::Add { key, value, ttl: Some(ttl) },
            (Some(token), None) => Self::DeleteIf { key, token },
            (None, None) => Self::Get { key },
        }
    }

    /// The key, or the channel of a `Publish`.
    pub(crate) fn key(&self) -> &'a str {
        match *self {
            Self::Get { key }
            | Self::Set { key, .. }
            | Self::Add { key, .. }
            | Self::Swap { key, .. }
            | Self::Delete { key }
            | Self::DeleteIf { key, .. }
            | Self::Append { key, .. }
            | Self::Increment { key, .. }
            | Self::Publish { channel: key, .. } => key,
        }
    }

    /// The bytes that the command stores or publishes.
    pub(super) fn payload(&self) -> &'a [u8] {
        match *self {
            Self::Set { value, .. } | Self::Add { value, .. } | Self::Swap { value, .. } => value,
            Self::Append { record, .. } => record,
            Self::Publish { message, .. } => message,
            _ => &[],
        }
    }

    pub(super) fn token(&self) -> Option<&'a Token> {
        match *self {
            Self::Swap { token, .. } | Self::DeleteIf { token, .. } => Some(token),
            _ => None,
        }
    }

    /// Roughly how many bytes the command takes to send.
    pub(super) fn size(&self) -> usize {
        let token = match self.token() {
            Some(Token::Content(content)) => content.len(),
            _ => 0,
        };
        self.key().len() + self.payload().len() + token + 32
    }

    /// Whether a second run still answers truthfully if the first, unanswered, was carried out.
    pub(super) fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Get { .. } | Self::Set { .. } | Self::Append { .. } | Self::Publish { .. }
        )
    }

    pub(crate) fn is_write(&self) -> bool {
        !matches!(self, Self::Get { .. } | Self::Publish { .. })
    }

    pub(crate) fn is_publish(&self) -> bool {
        matches!(self, Self::Publish { .. })
    }

    /// The answer to a command that must not be sent. On Memcached a bad key would be read as
    /// further commands, and too large a value would delete the item that is there.
    pub(super) fn rejection(&self) -> Option<Reply> {
        // Only Redis is sent these, and it takes any channel and message.
        if self.is_publish() {
            return None;
        }
        let key = self.key();
        // Unlike `all`, a fold has no early exit, so it is vectorised.
        let printable = key.bytes().fold(true, |all, byte| all & byte.is_ascii_graphic());
        if key.is_empty() || key.len() > MAX_KEY || !printable {
            let rule = format!("a key is 1 to {MAX_KEY} printable ASCII characters without spaces");
            return Some(Reply::Failed(rule));
        }
        self.larger_than(MAX_VALUE)
    }

    pub(super) fn larger_than(&self, limit: usize) -> Option<Reply> {
        let size = self.payload().len();
        (size > limit)
            .then(|| Reply::Failed(format!("a value of {size} bytes is over the limit of {limit}")))
    }
}
