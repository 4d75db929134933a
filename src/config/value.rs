//! Checked access to the tree of settings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

use super::fault::{Checked, Fault, Step, is_name};
use crate::suggest::{LONGEST_NAME, suggest};

pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);
/// As humantime counts it.
const YEAR: Duration = Duration::from_secs(31_557_600);

/// A value, and the way to it.
#[derive(Clone)]
pub(super) struct Value<'a> {
    value: &'a toml::Value,
    path: Vec<Step>,
}

/// A table that has no unknown keys.
pub(super) struct Table<'a>(Value<'a>);

/// Any function that checks a value and converts it, such as [`Value::flag`].
pub(super) trait Reader<'a, T>: Fn(&Value<'a>) -> Checked<T> {}

impl<'a, T, F: Fn(&Value<'a>) -> Checked<T>> Reader<'a, T> for F {}

impl<'a> Value<'a> {
    pub(super) fn root(value: &'a toml::Value) -> Self {
        Self { value, path: Vec::new() }
    }

    fn child(&self, step: Step, value: &'a toml::Value) -> Self {
        Self { value, path: self.path.iter().cloned().chain([step]).collect() }
    }

    pub(super) fn fault(&self, problem: impl Display) -> Fault {
        Fault { path: self.path.clone(), problem: problem.to_string() }
    }

    fn must_be(&self, what: impl Display) -> Fault {
        self.fault(format!("must be {what}"))
    }

    /// Its key in the table that holds it.
    pub(super) fn key(&self) -> &str {
        match self.path.last() {
            Some(Step::Key(key)) => key,
            _ => "",
        }
    }

    pub(super) fn to_tree(&self) -> toml::Value {
        self.value.clone()
    }

    pub(super) fn is_table(&self) -> bool {
        self.value.is_table()
    }

    fn entries(&self) -> Checked<impl Iterator<Item = (&'a str, Self)>> {
        let table = self.value.as_table().ok_or_else(|| self.must_be("a table of keys"))?;
        Ok(table.iter().map(|(key, value)| (&**key, self.child(Step::Key(key.clone()), value))))
    }

    pub(super) fn table(&self, keys: &[&str]) -> Checked<Table<'a>> {
        match self.entries()?.find(|(key, _)| !keys.contains(key)) {
            None => Ok(Table(self.clone())),
            Some((key, value)) => {
                let fix = suggest(key, keys).unwrap_or_default();
                Err(value.fault(format!("is an unknown key; {fix}")))
            }
        }
    }

    pub(super) fn list<T>(&self, read: impl Reader<'a, T>) -> Checked<Vec<T>> {
        let items = self.value.as_array();
        let items = items.ok_or_else(|| self.must_be("a list: [a, b], or [[tables]]"))?.iter();
        items.enumerate().map(|(at, item)| read(&self.child(Step::Index(at), item))).collect()
    }

    /// The entries of a table whose keys the application chooses.
    pub(super) fn map<T>(&self, read: impl Reader<'a, T>) -> Checked<BTreeMap<String, T>> {
        self.entries()?.map(|(name, value)| Ok((value.named(name)?, read(&value)?))).collect()
    }

    pub(super) fn text(&self) -> Checked<&'a str> {
        self.value.as_str().ok_or_else(|| self.must_be("text in quotes"))
    }

    /// Text that later errors may quote.
    pub(super) fn name(&self) -> Checked<String> {
        self.named(self.text()?)
    }

    fn named(&self, name: &str) -> Checked<String> {
        let rule = || self.must_be(format!("a name of 1 to {LONGEST_NAME} bytes, and not a URL"));
        is_name(name).then(|| name.to_owned()).ok_or_else(rule)
    }

    pub(super) fn flag(&self) -> Checked<bool> {
        self.value.as_bool().ok_or_else(|| self.must_be("true or false, without quotes"))
    }

    pub(super) fn integer<T>(&self, range: RangeInclusive<T>) -> Checked<T>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let number = self.value.as_integer().and_then(|number| T::try_from(number).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.number(format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub(super) fn real(&self, range: RangeInclusive<f64>) -> Checked<f64> {
        let number = self.value.as_float().or(self.value.as_integer().map(|whole| whole as f64));
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.number(format!("a number from {} to {}", range.start(), range.end()))
        })
    }

    fn number(&self, what: String) -> Fault {
        self.must_be(what + if self.value.is_str() { ", without quotes" } else { "" })
    }

    pub(super) fn share(&self) -> Checked<f64> {
        self.real(0.0..=1.0)
    }

    pub(super) fn duration(&self, range: RangeInclusive<Duration>) -> Checked<Duration> {
        let unit =
            || self.must_be(r#"a duration with its unit, in quotes, such as "250ms" or "1h 30m""#);
        let text = self.value.as_str().ok_or_else(unit)?.trim();
        // humantime reads a capital M as months.
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(self.fault("has the ambiguous unit `M`; write `min` or `months`"));
        }
        // It can also panic on a sum near 2^64 seconds, which text within these bounds cannot reach.
        let modest = text.len() <= 64
            && text.split(char::is_alphabetic).all(|n| n.matches(char::is_numeric).count() <= 11);
        let parsed = modest.then(|| humantime::parse_duration(&text.to_lowercase()));
        let duration = parsed.transpose().map_err(|_| unit())?;
        duration.filter(|duration| range.contains(duration)).ok_or_else(|| {
            let (least, most) = (format_duration(*range.start()), format_duration(*range.end()));
            self.must_be(format!("from {least} to {most}"))
        })
    }

    /// A duration above zero.
    pub(super) fn period(&self) -> Checked<Duration> {
        self.duration(MILLISECOND..=10 * YEAR)
    }

    /// A duration that may be zero.
    pub(super) fn delay(&self) -> Checked<Duration> {
        self.duration(Duration::ZERO..=10 * YEAR)
    }

    /// One of `choices`, in any letter case and with any separators.
    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Checked<T> {
        let plain = |text: &str| text.replace(['_', '-', ' '], "").to_lowercase();
        let given = self.value.as_str().unwrap_or_default();
        let found = choices.iter().find(|(name, _)| plain(name) == plain(given));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let fix = suggest(given, choices.iter().map(|(name, _)| name)).unwrap_or_default();
            self.fault(format!("has an unknown value; {fix}"))
        })
    }
}

impl<'a> Table<'a> {
    fn at(&self, key: &str) -> Option<Value<'a>> {
        self.0.value.get(key).map(|value| self.0.child(Step::Key(key.into()), value))
    }

    pub(super) fn get<T>(&self, key: &str, read: impl Reader<'a, T>) -> Checked<Option<T>> {
        self.at(key).as_ref().map(read).transpose()
    }

    pub(super) fn require<T>(&self, key: &str, read: impl Reader<'a, T>) -> Checked<T> {
        self.get(key, read)?.ok_or_else(|| self.0.fault(format!("needs the key `{key}`")))
    }

    pub(super) fn list<T>(&self, key: &str, read: impl Reader<'a, T>) -> Checked<Vec<T>> {
        Ok(self.get(key, |list| list.list(&read))?.unwrap_or_default())
    }

    pub(super) fn named<T>(
        &self,
        key: &str,
        read: impl Reader<'a, T>,
    ) -> Checked<BTreeMap<String, T>> {
        Ok(self.get(key, |table| table.map(&read))?.unwrap_or_default())
    }

    /// Refuses keys that would do nothing.
    pub(super) fn forbid(&self, keys: &[&str], when: &str) -> Checked<()> {
        let found = keys.iter().find_map(|key| self.at(key));
        found.map_or(Ok(()), |value| Err(value.fault(format!("does nothing {when}; remove it"))))
    }
}
