//! Comparing stored values the way the databases do.

use std::cmp::Ordering;

use super::Value;
use super::collation::Collation;

/// Orders two values, `NULL` first. `None` when the server's answer is not known.
#[inline]
pub(crate) fn compare(a: &Value<'_>, b: &Value<'_>, collation: &Collation) -> Option<Ordering> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        _ => compare_other(a, b, collation),
    }
}

fn compare_other(a: &Value<'_>, b: &Value<'_>, collation: &Collation) -> Option<Ordering> {
    Some(match (a, b) {
        (Value::Text(a), Value::Text(b)) => collation.compare(a, b)?,
        (Value::Time(a), Value::Time(b)) => (a.seconds, a.nanos).cmp(&(b.seconds, b.nanos)),
        (Value::Bytes(a), Value::Bytes(b)) => a.cmp(b),
        (Value::Decimal(a), Value::Decimal(b)) => compare_decimals(a, b)?,
        (Value::BigUint(a), Value::BigUint(b)) => a.cmp(b),
        (Value::Int(_), Value::BigUint(_)) => Ordering::Less,
        (Value::BigUint(_), Value::Int(_)) => Ordering::Greater,
        // PostgreSQL holds NaN equal to itself and above every number.
        (Value::Float(a), Value::Float(b)) => {
            a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
        }
        (Value::Int(a), Value::Float(b)) => compare_int_to_float(*a, *b)?,
        (Value::Float(a), Value::Int(b)) => compare_int_to_float(*b, *a)?.reverse(),
        (Value::Null, _) | (_, Value::Null) => b.is_null().cmp(&a.is_null()),
        _ => storage_class(a)?.cmp(&storage_class(b)?),
    })
}

/// SQLite's order of values of different types in one column.
fn storage_class(value: &Value<'_>) -> Option<u8> {
    match value {
        Value::Int(_) | Value::Float(_) => Some(0),
        Value::Text(_) => Some(1),
        Value::Bytes(_) => Some(2),
        _ => None,
    }
}

fn compare_int_to_float(int: i64, float: f64) -> Option<Ordering> {
    // Rounding `int` keeps the order but may tie, and then `float` is a whole number.
    Some((int as f64).partial_cmp(&float)?.then(i128::from(int).cmp(&(float as i128))))
}

/// The integer that equals `float`, if there is one.
pub(crate) fn as_integer(float: f64) -> Option<i64> {
    let int = float as i64;
    (compare_int_to_float(int, float) == Some(Ordering::Equal)).then_some(int)
}

/// A decimal's sign and digits, without the zeros that do not change its value.
pub(crate) fn decimal_parts(text: &str) -> Option<(bool, &str, &str)> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let negative = digits.len() < text.len() && !(whole.is_empty() && fraction.is_empty());
    Some((negative, whole, fraction))
}

fn compare_decimals(a: &str, b: &str) -> Option<Ordering> {
    let ((a_negative, a_whole, a_fraction), (b_negative, b_whole, b_fraction)) =
        (decimal_parts(a)?, decimal_parts(b)?);
    let size = (a_whole.len(), a_whole, a_fraction).cmp(&(b_whole.len(), b_whole, b_fraction));
    Some(b_negative.cmp(&a_negative).then(if a_negative { size.reverse() } else { size }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_ascending(values: &[Value<'_>]) {
        for (i, a) in values.iter().enumerate() {
            for (j, b) in values.iter().enumerate() {
                assert_eq!(compare(a, b, &Collation::Binary), Some(i.cmp(&j)), "{a:?} {b:?}");
            }
        }
    }

    #[test]
    fn decimals_compare_by_value() {
        let texts = ["-10", "-9.99", "-0.1", "0", "0.011", "0.1", "1.01", "9", "10.0"];
        assert_ascending(&texts.map(|text| Value::Decimal(text.into())));
        assert_eq!(compare_decimals("1.010", "01.01"), Some(Ordering::Equal));
        assert_eq!(compare_decimals("-0.00", "0"), Some(Ordering::Equal));
        assert_eq!(compare_decimals("NaN", "0"), None);
    }

    #[test]
    fn integers_and_floats_compare_exactly() {
        assert_ascending(&[
            Value::Null,
            Value::Float(f64::NEG_INFINITY),
            Value::Int(i64::MIN),
            Value::Float(0.5),
            Value::Float(9_007_199_254_740_992.0),
            Value::Int(9_007_199_254_740_993),
            Value::Int(i64::MAX),
            Value::Float(9_223_372_036_854_775_808.0),
            Value::Text("".into()),
            Value::Bytes(b"".into()),
        ]);
    }
}
