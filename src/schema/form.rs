//! The forms in which a loosely typed column can hold times, UUIDs and decimals.

use chrono::DateTime;

use super::compare::decimal_parts;
use super::sql_type::{Affinity, Class, SqlType};
use super::types::clock::instant;
use super::{FieldDef, Kind, Time, Value};

const JULIAN_EPOCH_MS: f64 = 210_866_760_000_000.0;

/// From the year 0 to 5138. Milliseconds since 1973 lie beyond it.
const UNIX_SECONDS: std::ops::Range<i64> = -62_167_219_200..100_000_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Form {
    /// As the column's type, or else sqlx, has it.
    #[default]
    Native,
    UnixSeconds,
    UnixMillis,
    JulianDay,
    /// UTC text of one layout, which sorts as its times do. With no `digits`, a fraction has 0, 3, 6 or 9.
    Timestamp {
        separator: char,
        digits: Option<u32>,
        suffix: &'static str,
    },
    /// ISO 8601 text of any layout and offset. Only SQL can compare it, and without an index.
    AnyTimestamp,
    UuidBytes,
    UuidText {
        hyphens: bool,
        upper: bool,
    },
    /// It can be tested for equality, but SQLite has no exact arithmetic or order for it.
    DecimalText,
}

/// The form of `CURRENT_TIMESTAMP`.
const SQL_TIMESTAMP: Form = Form::Timestamp { separator: ' ', digits: None, suffix: "" };

impl Form {
    /// The forms that `stored_as` can name for a kind of field.
    pub(crate) fn named(kind: Kind) -> Vec<(String, Self)> {
        let uuid = |hyphens, upper| Self::UuidText { hyphens, upper };
        let fixed: &[_] = match kind {
            Kind::Uuid => &[
                ("hyphenated", uuid(true, false)),
                ("HYPHENATED", uuid(true, true)),
                ("hex", uuid(false, false)),
                ("HEX", uuid(false, true)),
                ("bytes", Self::UuidBytes),
            ],
            Kind::Timestamp { .. } => &[
                ("unix_seconds", Self::UnixSeconds),
                ("unix_millis", Self::UnixMillis),
                ("julian_day", Self::JulianDay),
                ("iso8601", Self::AnyTimestamp),
            ],
            _ => return Vec::new(),
        };
        let mut forms: Vec<_> = fixed.iter().map(|&(name, form)| (name.to_owned(), form)).collect();
        for separator in [' ', 'T'].into_iter().filter(|_| kind != Kind::Uuid) {
            for suffix in ["", "Z", "+00:00"] {
                // A `Z` sorts after a dot, so there all fractions must be equally long.
                for digits in [(suffix == "Z").then_some(0), Some(3), Some(6), Some(9)] {
                    let fraction = &".SSSSSSSSS"[..digits.filter(|&n| n > 0).map_or(0, |n| n + 1)];
                    let name = format!("YYYY-MM-DD{separator}HH:MM:SS{fraction}{suffix}");
                    let digits = digits.map(|n| n as u32);
                    forms.push((name, Self::Timestamp { separator, digits, suffix }));
                }
            }
        }
        forms
    }

    /// Whether the column's type leaves open how it holds the field's values.
    pub(crate) fn is_open(field: &FieldDef, class: Class) -> bool {
        match (field.ty.kind, class) {
            (Kind::Uuid, Class::Text) => true,
            (Kind::Uuid | Kind::Timestamp { .. } | Kind::Date | Kind::Time, Class::Sqlite(_)) => {
                true
            }
            (Kind::Decimal, Class::Sqlite(affinity)) => {
                matches!(affinity, Affinity::Text | Affinity::Blob)
            }
            _ => false,
        }
    }

    /// The form of a column that holds these `samples`: the one that the field names, or else one
    /// that sqlx would read alike. The error says what to do instead.
    pub(crate) fn find(
        field: &FieldDef,
        ty: &SqlType,
        samples: &[Value<'_>],
    ) -> Result<Self, String> {
        let (kind, named) = (field.ty.kind, Self::named(field.ty.kind));
        let fits = |form: &Self| {
            form.suits(ty.class) && samples.iter().all(|it| form.holds(field, ty, it))
        };
        // Such a type writes its offset, or a `Z` after a fraction of any length, and neither sorts.
        let keeps_offsets = || {
            let text = field
                .ty
                .to_text
                .and_then(|f| f(&Value::Time(Time { offset: 3600, ..Time::new(0, 0) })));
            text.is_some_and(|text| text.ends_with("+01:00"))
        };
        let candidates = match (field.stored_as, kind, ty.class) {
            (Some(name), ..) => {
                Vec::from_iter(named.iter().filter(|it| it.0 == name).map(|it| it.1))
            }
            (_, Kind::Decimal, _) => return Ok(Self::DecimalText),
            (_, Kind::Uuid, _) => {
                [Self::Native].into_iter().chain(named.iter().map(|it| it.1)).collect()
            }
            (_, Kind::Timestamp { .. }, Class::Sqlite(Affinity::Integer))
                if samples.iter().all(|it| it.as_int().is_some()) =>
            {
                vec![Self::UnixSeconds]
            }
            (_, Kind::Timestamp { .. }, Class::Sqlite(Affinity::Real)) if samples.is_empty() => {
                vec![Self::JulianDay]
            }
            (_, Kind::Timestamp { .. }, _) => {
                let own = if keeps_offsets() { Self::AnyTimestamp } else { Self::Native };
                // An empty column takes the type's own form.
                let first =
                    if samples.is_empty() || own == Self::Native { own } else { SQL_TIMESTAMP };
                vec![first, SQL_TIMESTAMP, Self::UnixSeconds, Self::JulianDay, Self::AnyTimestamp]
            }
            _ => vec![Self::Native],
        };
        if let Some(form) = candidates.iter().copied().find(fits) {
            return Ok(form);
        }
        let (name, rust) = (field.column, field.type_name);
        let fault = match field.stored_as {
            Some(given) if candidates.is_empty() => format!("{given:?} is no form of a {rust}"),
            Some(given) => format!("column {name} does not hold all its values as {given:?}"),
            None => format!("column {name} holds values in another form than {rust} takes"),
        };
        // The one that takes any text comes last, as it is the slowest.
        let fitting = named.iter().filter(|it| fits(&it.1));
        Err(match fitting.min_by_key(|it| it.1 == Self::AnyTimestamp) {
            Some((form, _)) => format!("{fault}; its values fit #[rapidash(stored_as = {form:?})]"),
            None if named.is_empty() => {
                format!("{fault}; rewrite them as {rust} does, or map them as they are stored")
            }
            None => format!(
                "{fault}; rewrite its rows and its default in one form, or map them as they are stored"
            ),
        })
    }

    /// Whether the column keeps such values as they are written.
    fn suits(self, class: Class) -> bool {
        match self {
            Self::UnixSeconds | Self::UnixMillis => {
                !matches!(class, Class::Sqlite(Affinity::Text | Affinity::Real))
            }
            // Numeric affinity would keep noon as an integer, which reads as seconds.
            Self::JulianDay => matches!(class, Class::Sqlite(Affinity::Real | Affinity::Blob)),
            Self::UuidBytes => class != Class::Text,
            _ => true,
        }
    }

    /// Whether writing the value that was read as `stored` gives `stored` again.
    fn holds(self, field: &FieldDef, ty: &SqlType, stored: &Value<'_>) -> bool {
        let read = match (self, stored) {
            (Self::UnixSeconds, Value::Int(seconds)) => return UNIX_SECONDS.contains(seconds),
            (Self::UnixMillis, Value::Int(_)) => return true,
            (Self::JulianDay, Value::Float(days)) => return (0.0..5_373_485.0).contains(days),
            (Self::AnyTimestamp, Value::Text(text)) => {
                return instant(stored).is_ok() && sqlite_reads(text);
            }
            (Self::Timestamp { .. }, Value::Text(_)) => instant(stored).ok().map(Value::Time),
            (Self::UuidBytes, Value::Bytes(bytes)) => return bytes.len() == 16,
            (Self::UuidText { .. }, Value::Text(text)) => {
                let number = u128::from_str_radix(&text.replace('-', ""), 16).ok();
                number.map(|number| Value::Bytes(number.to_be_bytes().to_vec().into()))
            }
            (Self::Native, Value::Bytes(bytes)) if field.ty.kind == Kind::Uuid => {
                return bytes.len() == 16 && ty.stored(&field.ty, stored).is_none();
            }
            (Self::Native, Value::Text(text)) => {
                let is_text = field.ty.kind != Kind::Uuid
                    || !matches!(ty.class, Class::Sqlite(it) if it != Affinity::Text);
                return is_text
                    && field.ty.to_text.and_then(|f| f(stored)).as_deref() == Some(text);
            }
            _ => None,
        };
        read.and_then(|value| self.written(&value)).is_some_and(|written| written == *stored)
    }

    /// What is stored for a field's value, cut to the form's precision. `None` if the form has no
    /// say in that.
    pub(super) fn written(self, value: &Value<'_>) -> Option<Value<'static>> {
        Some(match (self, value) {
            (Self::UnixSeconds, Value::Time(time)) => Value::Int(time.seconds),
            (Self::UnixMillis, Value::Time(time)) => Value::Int(millis(*time)),
            (Self::JulianDay, Value::Time(time)) => {
                // To the nearest millisecond, as SQLite's own functions have it.
                let ms = time.seconds as f64 * 1e3 + (f64::from(time.nanos) / 1e6).round();
                Value::Float((ms + JULIAN_EPOCH_MS) / 86_400_000.0)
            }
            (Self::Timestamp { separator, digits, suffix }, Value::Time(time)) => {
                let utc = DateTime::from_timestamp(time.seconds, time.nanos)?;
                let fraction = match digits {
                    None => utc.format("%.f").to_string(),
                    Some(0) => String::new(),
                    Some(digits) => format!(".{:09}", time.nanos)[..=digits as usize].to_owned(),
                };
                let (date, clock) = (utc.format("%F"), utc.format("%T"));
                Value::Text(format!("{date}{separator}{clock}{fraction}{suffix}").into())
            }
            (Self::UuidBytes, Value::Bytes(_)) => value.clone().into_owned(),
            (Self::UuidText { hyphens, upper }, Value::Bytes(bytes)) => {
                let mut text = format!("{:032x}", u128::from_be_bytes((**bytes).try_into().ok()?));
                [20, 16, 12, 8].into_iter().filter(|_| hyphens).for_each(|at| text.insert(at, '-'));
                Value::Text(if upper { text.to_uppercase() } else { text }.into())
            }
            _ => return None,
        })
    }

    /// What a value is compared as. One that is finer than the form falls between two stored ones.
    pub(super) fn operand(self, value: &Value<'_>) -> Option<Value<'static>> {
        let digits = match (self, value) {
            (Self::AnyTimestamp, Value::Time(_) | Value::Text(_)) => {
                let Time { seconds, nanos, .. } = instant(value).ok()?;
                let exact =
                    seconds.checked_mul(1_000_000_000).and_then(|it| it.checked_add(nanos.into()));
                return Some(
                    exact.map_or(Value::Float(seconds as f64 * 1e9 + f64::from(nanos)), Value::Int),
                );
            }
            (Self::DecimalText, Value::Decimal(text) | Value::Text(text)) => {
                let (negative, whole, fraction) = decimal_parts(text)?;
                let sign = if negative { "-" } else { "" };
                return Some(Value::Text(format!("{sign}{whole}.{fraction}").into()));
            }
            (Self::UnixSeconds, _) => 0,
            (Self::UnixMillis, _) => 3,
            (Self::Timestamp { digits: Some(digits), .. }, _) => digits,
            _ => 9,
        };
        let is_finer =
            matches!(value, Value::Time(time) if time.nanos % 10u32.pow(9 - digits) != 0);
        Some(match self.written(value)? {
            Value::Int(below) if is_finer => Value::Float(below as f64 + 0.5),
            Value::Text(below) if is_finer => Value::Text(format!("{below}~").into()),
            exact => exact,
        })
    }

    /// SQL that makes a column, written `{}`, comparable with an [`operand`](Self::operand).
    pub(crate) fn compared_by(self) -> Option<&'static str> {
        match self {
            Self::AnyTimestamp => Some(
                "(unixepoch({}) * 1000000000 + CAST(round(1e9 * iif(substr({}, 20, 1) = '.', \
                 CAST('0' || substr({}, 20) AS REAL), 0)) AS INTEGER))",
            ),
            Self::DecimalText => Some(
                "(iif({} GLOB '-*[1-9]*', '-', '') || \
                 rtrim(ltrim({} || iif(instr({}, '.'), '', '.'), '+-0'), '0'))",
            ),
            _ => None,
        }
    }
}

/// Whether SQLite's date functions take this timestamp, as they take fewer spellings than we do.
fn sqlite_reads(text: &str) -> bool {
    let Some(clock) = text.get(10..).filter(|clock| !clock.is_empty()) else { return true };
    let zone = clock.trim_start_matches(|c: char| c.is_ascii_digit() || " T:.".contains(c));
    matches!(zone.as_bytes(), [] | [b'Z' | b'z'] | [b'+' | b'-', _, _, b':', _, _])
}

fn millis(time: Time) -> i64 {
    time.seconds.saturating_mul(1000).saturating_add((time.nanos / 1_000_000).into())
}
