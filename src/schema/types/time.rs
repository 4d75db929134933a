//! The `time` crate's dates and times. Their text is what sqlx binds for them on SQLite.

use time::format_description::BorrowedFormatItem;
use time::format_description::well_known::Rfc3339;
use time::macros::format_description;
use time::{Date, Duration, OffsetDateTime, PrimitiveDateTime, UtcOffset};

use super::{Element, clock, out_of_range};
use crate::Result;
use crate::schema::{Field, Kind, Time, Value};

const DATE: &[BorrowedFormatItem<'_>] = format_description!("[year]-[month]-[day]");
const TIME: &[BorrowedFormatItem<'_>] = format_description!("[hour]:[minute]:[second].[subsecond]");

impl Field for Date {
    const KIND: Kind = Kind::Date;
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Self::from_value(value).ok()?.format(DATE).ok());

    #[inline]
    fn to_value(&self) -> Value<'_> {
        stored(self.midnight().assume_utc())
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        wall_clock(Time::new(clock::date(value)?, 0)).map(PrimitiveDateTime::date)
    }
}

impl Field for time::Time {
    const KIND: Kind = Kind::Time;
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Self::from_value(value).ok()?.format(TIME).ok());

    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Time(Time::new((*self - Self::MIDNIGHT).whole_seconds(), self.nanosecond()))
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let (seconds, nanos) = clock::time_of_day(value)?;
        Ok(Self::MIDNIGHT + Duration::new(seconds.into(), nanos as i32))
    }
}

impl Field for PrimitiveDateTime {
    const KIND: Kind = Kind::Timestamp { zoned: false };
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> = Some(|value| {
        let time = Self::from_value(value).ok()?;
        Some(format!("{} {}", time.format(DATE).ok()?, time.format(TIME).ok()?))
    });

    #[inline]
    fn to_value(&self) -> Value<'_> {
        stored(self.assume_utc())
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        wall_clock(clock::instant(value)?)
    }
}

impl Field for OffsetDateTime {
    const KIND: Kind = Kind::Timestamp { zoned: true };
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Self::from_value(&clock::for_rfc3339(value)?).ok()?.format(&Rfc3339).ok());

    #[inline]
    fn to_value(&self) -> Value<'_> {
        stored(*self)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let time = clock::instant(value)?;
        let offset =
            UtcOffset::from_whole_seconds(time.offset).map_err(|_| out_of_range("an offset"))?;
        // Built from the wall clock, since on the last day the same instant in UTC may not fit.
        Ok(wall_clock(time)?.assume_offset(offset))
    }
}

impl Element for Date {}
impl Element for time::Time {}
impl Element for PrimitiveDateTime {}
impl Element for OffsetDateTime {}

#[inline]
fn stored(time: OffsetDateTime) -> Value<'static> {
    let offset = time.offset().whole_seconds();
    Value::Time(Time { seconds: time.unix_timestamp(), nanos: time.nanosecond(), offset })
}

#[inline]
fn wall_clock(time: Time) -> Result<PrimitiveDateTime> {
    OffsetDateTime::from_unix_timestamp(clock::wall_seconds(time))
        .and_then(|whole| whole.replace_nanosecond(time.nanos))
        .map(|wall| PrimitiveDateTime::new(wall.date(), wall.time()))
        .map_err(|_| out_of_range("time's dates, which have no infinity and no zero date"))
}
