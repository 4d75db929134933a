//! Reads dates and times from their stored forms, for both `chrono` and `time`.
//!
//! SQLite has no such types: it holds ISO 8601 text, Unix seconds or Julian days. The text is
//! parsed in one pass, since trying format strings in turn would dominate a cache hit.

use chrono::{NaiveDate, NaiveTime};

use super::{mismatch, out_of_range};
use crate::schema::{Time, Value};
use crate::{Error, Result};

const DAY: i64 = 86_400;
const BILLION: u32 = 1_000_000_000;
const JULIAN_DAY_OF_EPOCH: f64 = 2_440_587.5;

/// An instant, with the offset it was stored in. With no offset it counts as UTC.
#[inline]
pub(crate) fn instant(value: &Value<'_>) -> Result<Time> {
    match value {
        Value::Time(time) => checked(*time),
        Value::Text(text) => parse(text, "a timestamp", Cursor::timestamp),
        Value::Int(seconds) => Ok(Time::new(*seconds, 0)),
        Value::Float(days) if days.is_finite() => {
            let seconds = (days - JULIAN_DAY_OF_EPOCH) * DAY as f64;
            let whole = seconds.floor();
            checked(Time::new(whole as i64, ((seconds - whole) * 1e9) as u32))
        }
        _ => Err(mismatch("a timestamp", value)),
    }
}

/// What a clock at the time's own offset shows, in seconds from 1970.
#[inline]
pub(super) fn wall_seconds(time: Time) -> i64 {
    time.seconds.saturating_add(time.offset.into())
}

/// The midnight that starts a date, in seconds from 1970.
#[inline]
pub(super) fn date(value: &Value<'_>) -> Result<i64> {
    match value {
        Value::Time(time) => Ok(time.seconds),
        Value::Text(text) => parse(text, "a date", Cursor::date),
        _ => Err(mismatch("a date", value)),
    }
}

/// The seconds and nanoseconds since midnight.
#[inline]
pub(super) fn time_of_day(value: &Value<'_>) -> Result<(u32, u32)> {
    let time = match value {
        Value::Time(time) => checked(*time)?,
        Value::Text(text) => parse(text, "a time of day", Cursor::time)?,
        _ => return Err(mismatch("a time of day", value)),
    };
    // MySQL's `TIME` is a signed duration, and PostgreSQL's allows 24:00.
    if !(0..DAY).contains(&time.seconds) {
        return Err(out_of_range("a time of day"));
    }
    Ok((time.seconds as u32, time.nanos))
}

/// The same instant, moved to UTC if RFC 3339 cannot spell its offset. Rounding the offset instead
/// would store another instant.
pub(super) fn for_rfc3339(value: &Value<'_>) -> Option<Value<'static>> {
    let Value::Time(time) = *value else { return None };
    let spellable = time.offset % 60 == 0 && i64::from(time.offset).abs() < DAY;
    Some(Value::Time(if spellable { time } else { Time { offset: 0, ..time } }))
}

#[inline]
fn checked(time: Time) -> Result<Time> {
    if time.nanos < BILLION { Ok(time) } else { Err(out_of_range("a fraction of a second")) }
}

fn parse<'a, T>(
    text: &'a str,
    what: &str,
    read: impl Fn(&mut Cursor<'a>) -> Option<T>,
) -> Result<T> {
    let mut cursor = Cursor(text.as_bytes());
    read(&mut cursor)
        .filter(|_| cursor.0.is_empty())
        .ok_or_else(|| Error::conversion(format!("the text is not {what} in ISO 8601 form")))
}

/// The text that is still unread.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn timestamp(&mut self) -> Option<Time> {
        let midnight = self.date()?;
        self.take(b" Tt")?;
        let time = self.time()?;
        Some(Time { seconds: midnight + time.seconds - i64::from(time.offset), ..time })
    }

    fn date(&mut self) -> Option<i64> {
        let year = self.sign().unwrap_or(1) * self.number(6)? as i32;
        self.take(b"-")?;
        let month = self.number(2)?;
        self.take(b"-")?;
        let date = NaiveDate::from_ymd_opt(year, month, self.number(2)?)?;
        Some(date.and_time(NaiveTime::MIN).and_utc().timestamp())
    }

    /// A time of day as written, with its offset noted but not applied.
    fn time(&mut self) -> Option<Time> {
        let mut seconds = self.hours()?;
        self.take(b":")?;
        seconds += self.minutes()?;
        let mut nanos = 0;
        if self.take(b":").is_some() {
            let second = self.number(2).filter(|second| *second <= 60)?;
            if self.take(b".").is_some() {
                nanos = self.fraction()?;
            }
            // A leap second becomes the last moment before it.
            if second == 60 {
                nanos = BILLION - 1;
            }
            seconds += second.min(59);
        }
        Some(Time { seconds: seconds.into(), nanos, offset: self.offset()? })
    }

    fn offset(&mut self) -> Option<i32> {
        self.take(b" ");
        let Some(sign) = self.sign() else {
            self.take(b"Zz");
            return Some(0);
        };
        let mut seconds = self.hours()?;
        if !self.0.is_empty() {
            self.take(b":");
            seconds += self.minutes()?;
        }
        Some(sign * seconds as i32)
    }

    fn hours(&mut self) -> Option<u32> {
        self.number(2).filter(|hours| *hours < 24).map(|hours| hours * 3600)
    }

    fn minutes(&mut self) -> Option<u32> {
        self.number(2).filter(|minutes| *minutes < 60).map(|minutes| minutes * 60)
    }

    /// Nanoseconds. Finer digits are dropped.
    fn fraction(&mut self) -> Option<u32> {
        let before = self.0.len();
        let digits = self.number(9)?;
        let nanos = digits * 10u32.pow(9 - (before - self.0.len()) as u32);
        while self.number(9).is_some() {}
        Some(nanos)
    }

    fn sign(&mut self) -> Option<i32> {
        self.take(b"+-").map(|sign| if sign == b'-' { -1 } else { 1 })
    }

    /// At least one digit, and at most `limit`.
    fn number(&mut self, limit: usize) -> Option<u32> {
        let length = self.0.iter().take(limit).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        digits.iter().map(|digit| u32::from(digit - b'0')).reduce(|n, digit| n * 10 + digit)
    }

    /// The next byte, if it is one of these.
    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        let (byte, rest) = self.0.split_first().filter(|(byte, _)| any_of.contains(byte))?;
        self.0 = rest;
        Some(*byte)
    }
}
