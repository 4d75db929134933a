//! Reads the values that a trigger has written: each is a letter, and then digits.

use crate::schema::{Time, Value};

/// The value as a `SELECT` of its column for a key would give it.
pub(super) fn parse(text: &str) -> Option<Value<'_>> {
    let (letter, digits) = text.split_at_checked(1)?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> =
            hex::decode(digits).ok()?.as_chunks().0.iter().map(|it| unit(*it)).collect();
        Some(Value::Text(String::from_utf16_lossy(&units).into()))
    };
    Some(match letter {
        "~" => Value::Null,
        "i" => {
            digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::BigUint)).ok()?
        }
        "f" => Value::Float(digits.parse().ok()?),
        "d" => Value::Decimal(digits.into()),
        // Nobody can look up text that is not Unicode.
        "s" => Value::Text(String::from_utf8_lossy(&hex::decode(digits).ok()?).into_owned().into()),
        "l" => utf16(u16::from_le_bytes)?,
        "b" => utf16(u16::from_be_bytes)?,
        "x" => Value::Bytes(hex::decode(digits).ok()?.into()),
        "t" => {
            let micros: i128 = digits.parse().ok()?;
            let seconds = micros.div_euclid(1_000_000).try_into().ok()?;
            Value::Time(Time::new(seconds, micros.rem_euclid(1_000_000) as u32 * 1000))
        }
        _ => return None,
    })
}
