//! Values as the log shows them, cut to a bounded size.

use serde_json::Value as Json;

use super::secrets::MASK;
use crate::schema::Value;

/// The most keys, rows, arguments or array items in one step.
pub(super) const MAX_ITEMS: usize = 32;

/// The most bytes of one key or value.
pub(super) const MAX_TEXT: usize = 1024;

pub(super) fn cut(text: &str, most: usize) -> String {
    let end = text.floor_char_boundary(most);
    [&text[..end], if end < text.len() { "…" } else { "" }].concat()
}

pub(super) fn column(value: &Value<'_>, public: bool) -> Json {
    match value {
        _ if !public => MASK.into(),
        Value::Null | Value::Invalid(_) => Json::Null,
        Value::Int(n) => (*n).into(),
        Value::BigUint(n) => (*n).into(),
        Value::Float(x) if x.is_finite() => (*x).into(),
        Value::Float(x) => x.to_string().into(),
        Value::Decimal(text) | Value::Text(text) => cut(text, MAX_TEXT).into(),
        Value::Bytes(bytes) => {
            let digits = bytes.iter().take(MAX_TEXT / 2).map(|byte| format!("{byte:02x}"));
            cut(&format!("0x{}", digits.collect::<String>()), MAX_TEXT).into()
        }
        Value::Time(time) => chrono::DateTime::from_timestamp(time.seconds, time.nanos)
            .map_or(time.seconds.into(), |time| time.naive_utc().to_string().into()),
        Value::Array(items) => {
            items.iter().take(MAX_ITEMS).map(|item| column(item, true)).collect()
        }
    }
}

/// A last-level value, from MessagePack. Only its size is shown unless it is `public`, small, and
/// something that JSON can hold.
pub(super) fn packed(bytes: &[u8], public: bool) -> Json {
    let small = Some(bytes).filter(|bytes| public && bytes.len() <= 4 * MAX_TEXT);
    let shown = small.and_then(crate::message_pack::decode);
    shown.unwrap_or_else(|| format!("<{} bytes>", bytes.len()).into())
}
