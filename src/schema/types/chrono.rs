//! The `chrono` crate's dates and times. Their text is what sqlx binds for them on SQLite.

use chrono::{
    DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Timelike, Utc,
};

use super::{Element, clock, out_of_range};
use crate::Result;
use crate::schema::{Field, Kind, Time, Value};

impl Field for NaiveDate {
    const KIND: Kind = Kind::Date;
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Some(Self::from_value(value).ok()?.format("%F").to_string()));

    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Time(Time::new(self.and_time(NaiveTime::MIN).and_utc().timestamp(), 0))
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        Ok(utc(clock::date(value)?, 0)?.date_naive())
    }
}

impl Field for NaiveTime {
    const KIND: Kind = Kind::Time;
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Some(Self::from_value(value).ok()?.format("%T%.f").to_string()));

    #[inline]
    fn to_value(&self) -> Value<'_> {
        stored(self.num_seconds_from_midnight().into(), self.nanosecond(), 0)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let (seconds, nanos) = clock::time_of_day(value)?;
        Self::from_num_seconds_from_midnight_opt(seconds, nanos)
            .ok_or_else(|| out_of_range("a time of day"))
    }
}

impl Field for NaiveDateTime {
    const KIND: Kind = Kind::Timestamp { zoned: false };
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Some(Self::from_value(value).ok()?.format("%F %T%.f").to_string()));

    #[inline]
    fn to_value(&self) -> Value<'_> {
        stored(self.and_utc().timestamp(), self.nanosecond(), 0)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let time = clock::instant(value)?;
        Ok(utc(clock::wall_seconds(time), time.nanos)?.naive_utc())
    }
}

impl Field for DateTime<Utc> {
    const KIND: Kind = Kind::Timestamp { zoned: true };
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Some(rfc3339(Self::from_value(value).ok()?.fixed_offset())));

    #[inline]
    fn to_value(&self) -> Value<'_> {
        stored(self.timestamp(), self.timestamp_subsec_nanos(), 0)
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let time = clock::instant(value)?;
        utc(time.seconds, time.nanos)
    }
}

impl Field for DateTime<FixedOffset> {
    const KIND: Kind = Kind::Timestamp { zoned: true };
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Self::from_value(&clock::for_rfc3339(value)?).ok().map(rfc3339));

    #[inline]
    fn to_value(&self) -> Value<'_> {
        stored(self.timestamp(), self.timestamp_subsec_nanos(), self.offset().local_minus_utc())
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let time = clock::instant(value)?;
        let offset = FixedOffset::east_opt(time.offset).ok_or_else(|| out_of_range("an offset"))?;
        Ok(utc(time.seconds, time.nanos)?.with_timezone(&offset))
    }
}

impl Element for NaiveDate {}
impl Element for NaiveTime {}
impl Element for NaiveDateTime {}
impl Element for DateTime<Utc> {}
impl Element for DateTime<FixedOffset> {}

#[inline]
fn stored(seconds: i64, nanos: u32, offset: i32) -> Value<'static> {
    // This is how chrono marks a leap second.
    if nanos >= 1_000_000_000 {
        return Value::Invalid("a leap second cannot be stored".into());
    }
    Value::Time(Time { seconds, nanos, offset })
}

#[inline]
fn utc(seconds: i64, nanos: u32) -> Result<DateTime<Utc>> {
    DateTime::from_timestamp(seconds, nanos)
        .ok_or_else(|| out_of_range("chrono's dates, which have no infinity and no zero date"))
}

fn rfc3339(time: DateTime<FixedOffset>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, false)
}
