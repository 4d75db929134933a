//! Seeded rows and queries, drawn from small pools of awkward values so that many are equal.

use chrono::DateTime;
use rapidash::Assignment;

use super::sample::{self, Live, NAMES, NewLive, Operand, Term, ZONED};
use crate::support::Kind;

#[derive(Debug, Clone)]
pub(super) enum Condition {
    Compare(usize, &'static str, Operand),
    In(usize, Vec<Operand>),
    IsNull(usize),
    Not(Box<Condition>),
    Join(Box<Condition>, &'static str, Box<Condition>),
}

impl Condition {
    /// Whether MySQL's `time_zone` or `sql_auto_is_null` can change what it matches.
    pub(super) fn depends_on_session(&self) -> bool {
        match self {
            Self::Compare(position, ..) | Self::In(position, _) => *position == ZONED,
            Self::IsNull(position) => *position == 0,
            Self::Not(inner) => inner.depends_on_session(),
            Self::Join(a, _, b) => a.depends_on_session() || b.depends_on_session(),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Search {
    pub(super) conditions: Vec<Condition>,
    /// Columns, and whether each is descending.
    pub(super) order: Vec<(usize, bool)>,
    pub(super) limit: Option<u64>,
    pub(super) offset: u64,
}

impl Search {
    pub(super) fn all(conditions: Vec<Condition>) -> Self {
        Self { conditions, order: Vec::new(), limit: None, offset: 0 }
    }

    pub(super) fn is_ordered(&self) -> bool {
        !self.order.is_empty() || self.limit.is_some()
    }
}

/// Spellings that some collation holds equal, or sorts in an unexpected place.
const TEXTS: &[&[&str]] = &[
    &["", " ", "\t"],
    &["a", "A", "a ", "á", "a\u{301}", "a\t", "a\u{a0}", "\u{1d41a}"],
    &["renee", "Renée", "RENEE  ", "re\u{ad}nee"],
    &["ss", "ß", "SS", "s"],
    &["k", "K", "\u{212a}", "i", "İ", "ı", "ﬁ", "fi"],
    &["σ", "ς", "Σ", "й", "и\u{306}", "l·", "ŀ"],
    &["😀", "😎", "\u{fffd}", "語", "\u{20bb7}", "か", "カ", "¼"],
];

pub(super) struct Generator {
    rng: fastrand::Rng,
    kind: Kind,
    last_id: i64,
}

impl Generator {
    pub(super) fn new(seed: u64, kind: Kind) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), kind, last_id: 0 }
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.rng.usize(..bound)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn maybe<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        (self.below(10) > 0).then(|| self.pick(choices))
    }

    /// Only some columns get the characters whose weights are not learned, or no snapshot could
    /// answer for any text.
    fn text(&mut self, rare: bool) -> Option<String> {
        let family = self.pick(TEXTS);
        let usable = |text: &&str| {
            rare || !text.contains(['\u{1d41a}', '\u{20bb7}', '\u{301}', '\u{306}', '·', 'Σ'])
        };
        self.maybe(family).filter(usable).map(str::to_owned)
    }

    fn value(&mut self, position: usize) -> Operand {
        // Only PostgreSQL has NaN, and MySQL has no infinities.
        let extreme = match self.kind {
            Kind::MySql => [1e300, -1e300],
            Kind::Postgres => [f64::NAN, f64::NEG_INFINITY],
            Kind::Sqlite => [f64::INFINITY, f64::NEG_INFINITY],
        };
        match position {
            0 => Operand::Id(self.last_id - self.rng.i64(-3..70)),
            1 => Operand::Small(self.maybe(&[0, 1, -1, 2, 7, i32::MIN, i32::MAX])),
            2 => Operand::Big(self.maybe(&[
                0,
                -1,
                i64::MIN,
                i64::MIN + 1,
                i64::MAX,
                i64::MAX - 1,
                1 << 53,
                (1 << 53) + 1,
            ])),
            3 => Operand::Folded(self.text(false)),
            4 => Operand::Plain(self.text(true)),
            5 => Operand::Modern(self.text(false)),
            6 => Operand::Fixed(self.text(true)),
            7 => Operand::Wide(self.maybe(&[
                0.0,
                -0.0,
                0.1,
                0.1 + 0.2,
                0.3,
                2.0,
                1e-300,
                9.3e18,
                extreme[0],
                extreme[1],
            ])),
            8 => Operand::Narrow(self.maybe(&[0.0, 0.1, -1.5, 16_777_216.0, 3e38])),
            9 => {
                let prices = [
                    "0",
                    "0.000",
                    "1.01",
                    "1.010",
                    "1.0104",
                    "1.0105",
                    "-1.01",
                    "10",
                    "9.999",
                    "-0.001",
                    "999999999.999",
                ];
                Operand::Price(self.maybe(&prices).map(|price| price.parse().unwrap()))
            }
            10 => {
                let seconds = self.pick(&[0, -1, 1_767_225_599, 253_370_764_800]);
                // Before 2000, sqlx rounds nanoseconds up for PostgreSQL, where we cut them off.
                let finest = if seconds > 0 { 500_000_001 } else { 500_001_000 };
                let nanos = self.maybe(&[0, 500_000_000, 504_000_000, 995_000_000, finest]);
                Operand::At(
                    nanos
                        .map(|nanos| DateTime::from_timestamp(seconds, nanos).unwrap().naive_utc()),
                )
            }
            11 => Operand::Term(self.maybe(&[Term::EarlyMorning, Term::Morning, Term::Daytime])),
            12 => Operand::Flag(self.maybe(&[true, false])),
            ZONED => {
                // As far apart as the hostile pool's time zone is from UTC.
                let seconds = self.maybe(&[0, 1, 2, 3]).map(|n| 1_767_225_600 + n * 19_800);
                Operand::Zoned(seconds.and_then(|seconds| DateTime::from_timestamp(seconds, 0)))
            }
            _ => Operand::Bytes(
                self.maybe(&[
                    &b""[..],
                    b"\0",
                    b"a",
                    b"a\0",
                    b"a ",
                    b"A",
                    b"\xff",
                    b"12345678a",
                    b"12345678b",
                ])
                .map(Vec::from),
            ),
        }
    }

    pub(super) fn values(&mut self, position: usize) -> Vec<Operand> {
        let count = self.pick(&[1, 2, 3, 5, 20]);
        (0..count).map(|_| self.value(position)).collect()
    }

    pub(super) fn row(&mut self) -> NewLive {
        self.last_id += 1;
        NewLive::from_operands(self.last_id, |position| self.value(position))
    }

    pub(super) fn assignment(&mut self) -> Assignment<Live> {
        let position = self.rng.usize(1..NAMES.len());
        sample::assignment(self.value(position))
    }

    fn lookup(&mut self, position: usize) -> Condition {
        match self.below(8) {
            0 => Condition::IsNull(position),
            1..4 => Condition::In(position, self.values(position)),
            _ => Condition::Compare(position, "=", self.value(position)),
        }
    }

    fn condition(&mut self, depth: usize) -> Condition {
        let position = self.below(NAMES.len());
        match self.below(if depth == 0 { 6 } else { 8 }) {
            0..2 => self.lookup(position),
            2..6 => Condition::Compare(
                position,
                self.pick(&["<>", "<", "<=", ">", ">="]),
                self.value(position),
            ),
            6 => Condition::Not(self.condition(depth - 1).into()),
            _ => Condition::Join(
                self.condition(depth - 1).into(),
                self.pick(&["AND", "OR"]),
                self.condition(depth - 1).into(),
            ),
        }
    }

    pub(super) fn search(&mut self, indexed: bool) -> Search {
        let one = self.below(NAMES.len());
        let key = if indexed || self.rng.bool() {
            self.pick(&[&[one][..], &[one], &[one], &[12, 3], &[11, 10]]).to_vec()
        } else {
            Vec::new()
        };
        let mut search =
            Search::all(key.into_iter().map(|position| self.lookup(position)).collect());
        let more = self.pick(&[0, 0, 1, 1, 2]);
        search.conditions.extend((0..more).map(|_| self.condition(2)));
        let sorts = self.pick(&[0, 0, 1, 1, 2]);
        search.order.extend((0..sorts).map(|_| (self.below(NAMES.len()), self.rng.bool())));
        if self.below(3) == 0 || search.conditions.is_empty() {
            (search.limit, search.offset) = (Some(self.rng.u64(1..8)), self.pick(&[0, 0, 2]));
        }
        search
    }
}
