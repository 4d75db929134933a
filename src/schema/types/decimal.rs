//! `rust_decimal`'s exact numbers.

use rust_decimal::Decimal;

use super::{Element, mismatch, out_of_range};
use crate::schema::{Field, Kind, Value};
use crate::{Error, Result};

const MAX_MANTISSA: i128 = Decimal::MAX.mantissa();

impl Field for Decimal {
    const KIND: Kind = Kind::Decimal;
    const TO_TEXT: Option<fn(&Value<'_>) -> Option<String>> =
        Some(|value| Some(Self::from_value(value).ok()?.to_string()));

    #[inline]
    fn to_value(&self) -> Value<'_> {
        // No database keeps the sign of a zero.
        let number = if self.is_zero() { self.abs() } else { *self };
        Value::Decimal(number.to_string().into())
    }

    #[inline]
    fn from_value(value: &Value<'_>) -> Result<Self> {
        match value {
            Value::Decimal(text) | Value::Text(text) => parse(text),
            Value::Int(n) => Ok((*n).into()),
            Value::BigUint(n) => Ok((*n).into()),
            // A float prints as the shortest plain number that reads back the same.
            Value::Float(x) => parse(&x.to_string()),
            _ => Err(mismatch("a decimal", value)),
        }
    }
}

impl Element for Decimal {}

/// The crate's own parsers either round, or refuse the padding of a `DECIMAL(65,30)`.
fn parse(text: &str) -> Result<Decimal> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let significant = fraction.trim_end_matches('0');
    let mut digits = whole.bytes().chain(significant.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return Err(Error::conversion("the value is not a finite number in plain notation"));
    }
    let mantissa = digits.try_fold(0, |n: i128, digit| {
        Some(n * 10 + i128::from(digit - b'0')).filter(|n| *n <= MAX_MANTISSA)
    });
    let max_scale = Decimal::MAX_SCALE as usize;
    let mut scale = significant.len();
    let Some(mut mantissa) = mantissa.filter(|_| scale <= max_scale) else {
        return Err(out_of_range("Decimal, which would have to round it"));
    };
    // Trailing zeros are kept as far as they fit.
    while scale < fraction.len().min(max_scale) && mantissa * 10 <= MAX_MANTISSA {
        mantissa *= 10;
        scale += 1;
    }
    Ok(Decimal::from_i128_with_scale(sign * mantissa, scale as u32))
}
