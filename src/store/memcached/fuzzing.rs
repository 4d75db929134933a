//! What must hold of any bytes that come from Memcached.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::parse::{self, Status};
use super::pipeline::{Frame, take_frame};
use super::{command, purge};
use crate::store::{Op, Token};

pub(crate) fn replies(seed: u8, bytes: &[u8]) {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let whole = frames(bytes, || bytes.len());
    assert_eq!(frames(bytes, || random.usize(1..=usize::from(seed) + 1)), whole);

    let (key, value, ttl) = ("key", &b"value"[..], Duration::from_secs(1));
    let token = &Token::Version { id: 1, connection: 0 };
    let ops = [
        Op::Get { key },
        Op::Set { key, value, ttl: None },
        Op::Add { key, value, ttl: None },
        Op::Delete { key },
        Op::DeleteIf { key, token },
        Op::Append { key, record: value, ttl },
        Op::Increment { key, by: 1, initial: 0, ttl },
    ];
    let mut frames = whole.0.into_iter().map(|(status, cas, body)| Frame { status, cas, body });
    while let Some(frame) = frames.next() {
        parse::stat(&frame.body, "time");
        let op = &ops[random.usize(..ops.len())];
        let _ = command::answer(op, &mut std::iter::once(frame).chain(&mut frames), 0);
    }

    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        // A listed key goes into a command, where a space or a line end would start another.
        let _ = purge::read_line(line, "k", &mut |key| {
            assert!(key.starts_with('k') && key.bytes().all(|byte| byte.is_ascii_graphic()));
        });
    }
}

/// The replies in `bytes` as they arrive in pieces, and whether something malformed ended them.
fn frames(mut bytes: &[u8], mut piece: impl FnMut() -> usize) -> (Vec<(Status, u64, Bytes)>, bool) {
    let (mut input, mut frames) = (BytesMut::new(), Vec::new());
    loop {
        match take_frame(&mut input) {
            Ok(Some(Frame { status, cas, body })) => frames.push((status, cas, body)),
            Ok(None) if bytes.is_empty() => return (frames, false),
            Ok(None) => {
                let (head, rest) = bytes.split_at(piece().min(bytes.len()));
                input.extend_from_slice(head);
                bytes = rest;
            }
            Err(_) => return (frames, true),
        }
    }
}
