//! Reading one reply from the front of a buffer. Pure, and allocates nothing.

use std::ops::Range;

const MAX_LINE: usize = 1024;
const MAX_STATS: usize = 64 * 1024;
/// Far above anything that we store, and a bound on what a wrong length makes us buffer.
const MAX_DATA: u64 = 16 * 1024 * 1024;
/// The one `CLIENT_ERROR` that is about the item. Its command has no value to be misread.
const NOT_A_NUMBER: &[u8] = b"CLIENT_ERROR cannot increment or decrement non-numeric value";

/// The kind of a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// `VA`, with the value as its body.
    Value,
    /// `HD`.
    Done,
    /// `EN` or `NF`.
    Absent,
    /// `NS` or `EX`.
    Refused,
    /// `SERVER_ERROR` or [`NOT_A_NUMBER`], with the message as its body.
    Failed,
    /// `STAT` lines up to `END`, which are its body.
    Stats,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Parsed {
    pub(super) status: Status,
    /// Zero if the reply has none.
    pub(super) cas: u64,
    pub(super) body: Range<usize>,
    pub(super) length: usize,
}

/// Bytes after which replies can no longer be matched to requests. That includes `ERROR` and
/// any other `CLIENT_ERROR`, as the server may go on to read a value as commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Malformed;

/// The first reply in `input`, or `None` if more bytes are needed.
pub(super) fn reply(input: &[u8]) -> Result<Option<Parsed>, Malformed> {
    let Some(line) = first_line(input)? else { return Ok(None) };
    let mut length = line.len() + 2;
    let mut body = 0..0;
    let mut words = line.split(|&byte| byte == b' ');
    let status = match words.next().unwrap_or_default() {
        b"VA" => {
            let size = words.next().and_then(number).filter(|&size| size <= MAX_DATA);
            body = length..length + size.ok_or(Malformed)? as usize;
            length = body.end + 2;
            match input.get(body.end..length) {
                Some(b"\r\n") => Status::Value,
                Some(_) => return Err(Malformed),
                None => return Ok(None),
            }
        }
        b"HD" => Status::Done,
        b"EN" | b"NF" => Status::Absent,
        b"NS" | b"EX" => Status::Refused,
        word if word == b"SERVER_ERROR" || line == NOT_A_NUMBER => {
            let body = 0..line.len();
            return Ok(Some(Parsed { status: Status::Failed, cas: 0, body, length }));
        }
        b"STAT" => return stats(input),
        _ => return Err(Malformed),
    };
    let cas = match words.find_map(|word| word.strip_prefix(b"c")) {
        Some(digits) => number(digits).ok_or(Malformed)?,
        None => 0,
    };
    Ok(Some(Parsed { status, cas, body, length }))
}

/// One number from the body of a [`Status::Stats`] reply.
pub(super) fn stat(body: &[u8], name: &str) -> Option<u64> {
    body.split(|&byte| byte == b'\n').find_map(|line| {
        let rest = line.strip_prefix(b"STAT ")?.strip_prefix(name.as_bytes())?;
        number(rest.strip_prefix(b" ")?.trim_ascii_end())
    })
}

fn stats(input: &[u8]) -> Result<Option<Parsed>, Malformed> {
    const END: &[u8] = b"\r\nEND\r\n";
    let status = Status::Stats;
    match memchr::memmem::find(&input[..input.len().min(MAX_STATS)], END) {
        Some(end) => Ok(Some(Parsed { status, cas: 0, body: 0..end, length: end + END.len() })),
        None if input.len() < MAX_STATS => Ok(None),
        None => Err(Malformed),
    }
}

fn first_line(input: &[u8]) -> Result<Option<&[u8]>, Malformed> {
    match memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE)]) {
        Some(end) => input[..end].strip_suffix(b"\r").map(Some).ok_or(Malformed),
        None if input.len() < MAX_LINE => Ok(None),
        None => Err(Malformed),
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |number, &digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLIES: [(&[u8], Status, u64, &[u8]); 8] = [
        (b"VA 6 c42\r\nEN\r\n\0\xff\r\n", Status::Value, 42, b"EN\r\n\0\xff"),
        (b"VA 0 c1\r\n\r\n", Status::Value, 1, b""),
        (b"HD c18446744073709551615\r\n", Status::Done, u64::MAX, b""),
        (b"EN\r\n", Status::Absent, 0, b""),
        (b"NF\r\n", Status::Absent, 0, b""),
        (b"EX c0\r\n", Status::Refused, 0, b""),
        (b"SERVER_ERROR cache full\r\n", Status::Failed, 0, b"SERVER_ERROR cache full"),
        (b"STAT pid 7\r\nSTAT time 9\r\nEND\r\n", Status::Stats, 0, b"STAT pid 7\r\nSTAT time 9"),
    ];

    #[test]
    fn a_reply_is_read_once_whole_and_no_further() {
        for (bytes, status, cas, body) in REPLIES {
            for cut in 0..bytes.len() {
                assert_eq!(reply(&bytes[..cut]), Ok(None));
            }
            let input = [bytes, b"HD\r\n"].concat();
            let parsed = reply(&input).unwrap().unwrap();
            assert_eq!((parsed.status, parsed.cas, parsed.length), (status, cas, bytes.len()));
            assert_eq!(&input[parsed.body], body);
        }
    }

    #[test]
    fn nonsense_is_malformed() {
        let endless_stats = b"STAT a 1\r\n".repeat(MAX_STATS);
        for input in [
            &b"ERROR\r\n"[..],
            b"CLIENT_ERROR bad data chunk\r\n",
            b"VA\r\n",
            b"VA -1\r\n",
            b"VA 18446744073709551615\r\n",
            b"VA 99999999999999999999999\r\n",
            b"VA 1\r\nabc\r\n",
            b"HD cx\r\n",
            b"HD\n",
            b"\r\n",
            &[b'x'; MAX_LINE],
            &endless_stats,
        ] {
            assert_eq!(reply(input), Err(Malformed), "{}", input.escape_ascii());
        }
    }

    #[test]
    fn damaged_replies_stay_within_their_input() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut input = REPLIES[random.usize(..REPLIES.len())].0.to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..input.len());
                input[at] = *random.choice(b"0129 c\r\n\xff").unwrap();
            }
            if let Ok(Some(parsed)) = reply(&input) {
                assert!(parsed.body.end <= parsed.length && parsed.length <= input.len());
            }
        }
    }

    #[test]
    fn a_stat_is_found_by_its_whole_name() {
        let body = b"STAT time_in_listen 1\r\nSTAT time 2\r\nSTAT version 1.6.18";
        assert_eq!(["time", "version", "pid"].map(|name| stat(body, name)), [Some(2), None, None]);
    }

    #[test]
    fn a_value_past_the_limit_is_not_waited_for() {
        assert_eq!(reply(format!("VA {MAX_DATA}\r\n").as_bytes()), Ok(None));
        assert_eq!(reply(format!("VA {}\r\n", MAX_DATA + 1).as_bytes()), Err(Malformed));
    }
}
