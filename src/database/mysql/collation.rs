//! Learns a collation from the server, so that a lookup by text needs no trip to it.

use sqlx::MySql;

use super::sql;
use crate::Result;
use crate::database::{Connection, Statement};
use crate::schema::catalog::Comparison;
use crate::schema::collation::{Collation, Weights};
use crate::schema::fold::Fold;

/// Collations with one level of weights and no rules for a particular language. The weight of a
/// text is then its characters' weights, one after another.
const SINGLE_LEVEL: &[&str] = &[
    "general_ci",
    "general_nopad_ci",
    "unicode_ci",
    "unicode_nopad_ci",
    "unicode_520_ci",
    "unicode_520_nopad_ci",
    "0900_ai_ci",
    "uca1400_ai_ci",
    "uca1400_nopad_ai_ci",
];

/// Letters that some language sorts as one.
const DIGRAPHS: &str = "ch Ch ll aa dz cs ny ae oe ss ij a b";

/// Sequences that Unicode's own table sorts as one.
const CONTRACTIONS: &str = "l\u{b7} \u{438}\u{306} \u{627}\u{653} \u{e40}\u{e01} \u{9c7}\u{9be}";

pub(super) async fn learn(
    connection: &mut Connection<MySql>,
    charset: &str,
    name: &str,
    thorough: bool,
) -> Result<Comparison> {
    let unicode = charset.starts_with("utf8");
    let rules = name.split_once('_').map_or("", |(_, rules)| rules);
    let collate = |s: &mut Statement, text: &str| {
        s.push("CONVERT(").push(text).push(" USING ").name(charset).push(") COLLATE ").name(name);
    };
    let mut probe = sql("SELECT ").returning("ittt");
    collate(&mut probe, "'a'");
    probe.push(" = 'a '");
    for text in [" ", DIGRAPHS, if unicode { CONTRACTIONS } else { "" }] {
        probe.push(", HEX(WEIGHT_STRING(");
        collate(&mut probe, &format!("_utf8mb4'{text}'"));
        probe.push("))");
    }
    let probe = connection.record(probe).await?;
    let pads = probe.flag(0);
    if (unicode || charset == "ascii") && matches!(rules, "bin" | "nopad_bin" | "0900_bin") {
        return Ok(Comparison::full(if pads { Collation::PadSpaces } else { Collation::Binary }));
    }
    let latin1 = matches!(name, "latin1_swedish_ci" | "latin1_general_ci" | "latin1_bin");
    if !(latin1 || (unicode || charset == "ascii") && SINGLE_LEVEL.contains(&rules)) {
        return Ok(Comparison::NONE);
    }

    let blocks = connection.records(weights_by_block(charset, thorough, collate)).await?;
    let padding = if pads { unhex(probe.text(1)).unwrap_or_default() } else { Vec::new() };
    let table = |keep: fn(char) -> bool| {
        let mut weights =
            Weights::new(Fold::Weights { collation: name.to_owned(), padding: padding.clone() });
        for block in &blocks {
            let whole =
                block.text(1).split_inclusive(',').filter_map(|item| item.strip_suffix(','));
            for (n, weight) in (block.int(0) * 256..).zip(whole) {
                let c = u32::try_from(n).ok().and_then(char::from_u32).filter(|&c| keep(c));
                if let (Some(c), Some(weight)) = (c, unhex(weight)) {
                    weights.learn(c, &weight);
                }
            }
        }
        weights
    };
    let agrees = |weights: &Weights, text, hex| {
        weights.of(text).is_none_or(|ours| Some(ours.to_vec()) == unhex(hex))
    };
    let mut weights = table(|_| true);
    if !agrees(&weights, DIGRAPHS, probe.text(2)) {
        return Ok(Comparison::NONE);
    }
    if unicode && !agrees(&weights, CONTRACTIONS, probe.text(3)) {
        weights = table(never_contracts);
    }
    Ok(Comparison::full(Collation::Weights(weights.into())))
}

/// Whether `c` is never the second or a later character of a contraction in Unicode's table.
fn never_contracts(c: char) -> bool {
    matches!(c as u32, ..0x300 | 0x370..0x600 | 0x1e00..0xaa00 | 0xac00..0x1_0000 | 0x1_f000..)
        && !matches!(c, '\u{b7}' | '\u{387}')
}

/// For each block of 256 code points, their weights in hex, or `-` where the charset lacks one.
/// Each ends in a comma, so that one which the server cut short can be told.
fn weights_by_block(
    charset: &str,
    thorough: bool,
    collate: impl Fn(&mut Statement, &str),
) -> Statement {
    const CHAR: &str = "CHAR(block * 256 + a.n * 16 + b.n USING utf32)";
    let digits: Vec<_> = (0..16).map(|n| format!("SELECT {n} AS n")).collect();
    let digits = format!("({})", digits.join(" UNION ALL "));
    let rare = if thorough {
        "block BETWEEN 256 AND 767 OR block BETWEEN 3584 AND 3585"
    } else {
        "block BETWEEN 496 AND 507"
    };

    let mut s = sql(
        "SELECT /*+ SET_VAR(group_concat_max_len = 65536) */ block, GROUP_CONCAT(IF(HEX(CONVERT(CONVERT(",
    );
    s.push(CHAR)
        .push(" USING ")
        .name(charset)
        .push(") USING utf32)) = HEX(")
        .push(CHAR)
        .push("), HEX(WEIGHT_STRING(");
    collate(&mut s, CHAR);
    s.push(&format!(
        ")), '-'), ',' ORDER BY a.n, b.n SEPARATOR '') \
         FROM (SELECT DISTINCT x.n * 256 + y.n * 16 + z.n AS block FROM {digits} x, {digits} y, {digits} z) blocks, \
         {digits} a, {digits} b \
         WHERE block < 216 OR block BETWEEN 224 AND 255 OR {rare} GROUP BY block"
    ));
    s.returning("it")
}

fn unhex(hex: &str) -> Option<Vec<u8>> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
}
