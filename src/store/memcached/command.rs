//! Each [`Op`] as meta commands, and their replies as a [`Reply`].

use std::time::Duration;

use super::expiry;
use super::parse::Status::{Absent, Done, Failed, Refused, Stats, Value};
use super::pipeline::Frame;
use crate::store::{Op, Reply, Result, Token, mismatch};

/// Commands to be sent together.
pub(super) struct Request<F> {
    pub(super) bytes: Vec<u8>,
    pub(super) commands: usize,
    server_time: F,
}

impl<F: Fn() -> u64> Request<F> {
    pub(super) fn new(capacity: usize, server_time: F) -> Self {
        Self { bytes: Vec::with_capacity(capacity), commands: 0, server_time }
    }

    pub(super) fn push(&mut self, op: &Op<'_>) {
        let cas = match op.token() {
            Some(&Token::Version { id, .. }) => id,
            _ => 0,
        };
        match *op {
            Op::Get { key } => self.start("mg ", key).text(" v c\r\n"),
            Op::Set { key, value, ttl } => self.store(key, value, ttl).data(value),
            Op::Add { key, value, ttl } => self.store(key, value, ttl).text(" ME").data(value),
            Op::Swap { key, value, ttl, .. } => {
                self.store(key, value, ttl).number(" C", cas).data(value)
            }
            Op::Delete { key } => self.start("md ", key).text("\r\n"),
            Op::DeleteIf { key, .. } => self.start("md ", key).number(" C", cas).text("\r\n"),
            // In 1.6.18 an append neither creates the item nor changes its TTL.
            Op::Append { key, record, ttl } => {
                self.store(key, b"", Some(ttl)).text(" ME").data(b"");
                self.store(key, record, Some(ttl)).text(" MA").data(record);
                self.start("mg ", key).ttl(Some(ttl)).text(" v c\r\n")
            }
            // The server adds nothing to an item that it creates, so `J` is the sum already.
            Op::Increment { key, by, initial, ttl } => {
                let ttl = expiry::flag(Some(ttl), &self.server_time);
                self.start("ma ", key)
                    .number(" N", ttl)
                    .number(" J", initial.saturating_add_signed(by))
                    .number(if by < 0 { " MD D" } else { " MI D" }, by.unsigned_abs())
                    .text(" v c\r\n")
            }
            Op::Publish { .. } => self,
        };
    }

    fn start(&mut self, command: &str, key: &str) -> &mut Self {
        self.commands += 1;
        self.text(command).text(key)
    }

    fn store(&mut self, key: &str, value: &[u8], ttl: Option<Duration>) -> &mut Self {
        self.start("ms ", key).number(" ", value.len() as u64).ttl(ttl).text(" c")
    }

    fn ttl(&mut self, ttl: Option<Duration>) -> &mut Self {
        self.number(" T", expiry::flag(ttl, &self.server_time))
    }

    fn number(&mut self, prefix: &str, number: u64) -> &mut Self {
        self.text(prefix).text(itoa::Buffer::new().format(number))
    }

    fn data(&mut self, value: &[u8]) -> &mut Self {
        self.text("\r\n").bytes.extend_from_slice(value);
        self.text("\r\n")
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes.extend_from_slice(text.as_bytes());
        self
    }
}

/// Takes the replies to `op` from `frames`. An append answers `Refused` if the item had gone, would
/// grow too large, or is on flash.
pub(super) fn answer(
    op: &Op<'_>,
    frames: &mut impl Iterator<Item = Frame>,
    connection: u64,
) -> Result<Reply> {
    let mut next = || frames.next().ok_or_else(mismatch);
    let mut frame = next()?;
    if let Op::Append { .. } = op {
        let (add, append, get) = (frame, next()?, next()?);
        frame = match append.status {
            Done => get,
            Refused if add.status == Failed => add,
            Refused | Absent => return Ok(Reply::Refused),
            Failed => append,
            Value | Stats => return Err(mismatch()),
        };
    }
    let token = Token::Version { id: frame.cas, connection };
    Ok(match (op, frame.status) {
        (_, Failed) => Reply::Failed(String::from_utf8_lossy(&frame.body).into_owned()),
        (Op::Get { .. } | Op::Append { .. } | Op::Increment { .. }, Value) => {
            Reply::Found(frame.body, token)
        }
        (Op::Get { .. } | Op::Append { .. } | Op::Delete { .. }, Absent) => Reply::Missing,
        (Op::Set { .. } | Op::Add { .. } | Op::Swap { .. }, Done) => Reply::Stored(token),
        (Op::Set { .. } | Op::Increment { .. }, Refused) => {
            Reply::Failed("the item was not stored".into())
        }
        (Op::Delete { .. } | Op::DeleteIf { .. }, Done) => Reply::Deleted,
        (Op::Add { .. } | Op::Swap { .. } | Op::DeleteIf { .. }, Refused | Absent) => {
            Reply::Refused
        }
        _ => return Err(mismatch()),
    })
}
