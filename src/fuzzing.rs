//! What the targets in `fuzz/` run. Each takes any bytes, and panics only on a defect.

use rmp::encode::ByteBuf;

use crate::observe::Step;
use crate::schema::encoding::{Shape, write_row};
use crate::schema::{Field, Value};
use crate::{coherence, last_level};

/// Replies from Memcached. The first byte chooses where they are split.
#[cfg(feature = "memcached")]
pub fn memcached(input: &[u8]) {
    let Some((&seed, replies)) = input.split_first() else { return };
    crate::store::fuzz_memcached(seed, replies);
}

/// Items from a cache server. The first byte chooses the kind, and how much is made valid for it.
pub fn entries(input: &[u8]) {
    let Some((&kind, bytes)) = input.split_first() else { return };
    let columns = [0u64, 1, 2].map(u64::to_be_bytes);
    let payload = |flag| [&[flag, 0, 3], columns.as_flattened(), bytes].concat();
    match kind % 8 {
        0 => coherence::fuzzing::entry(bytes).into_iter().for_each(rows),
        1 => rows(&payload(0)),
        2 => rows(&payload(1)),
        3 => last_level::fuzzing::value(bytes),
        4 => last_level::fuzzing::item(bytes),
        5 => last_level::fuzzing::body(bytes, false),
        6 => last_level::fuzzing::body(bytes, true),
        _ => last_level::fuzzing::notice(bytes),
    }
}

/// A line of the access log.
pub fn log(line: &[u8]) {
    let Ok(step) = Step::parse(line) else { return };
    let plain = step.draw(false);
    assert!(!plain.contains(char::is_control), "{plain:?}");
    let codes = ["0", "1", "2", "31", "32", "33", "35", "36"];
    let uncoloured =
        codes.iter().fold(step.draw(true), |line, code| line.replace(&format!("\x1b[{code}m"), ""));
    assert_eq!(uncoloured, plain);
}

fn rows(payload: &[u8]) {
    // The payload's own columns, and those of a build that has fewer.
    for ids in [&[0, 1, 2][..], &[2, 0]] {
        let (shape, mut values) = (Shape::new(ids.iter().copied()), Vec::new());
        let Some(rows) = shape.open(payload) else { continue };
        assert!(shape.accepts(payload));
        if rows.read_into(&mut values).is_none() {
            continue;
        }
        assert_eq!(values.len() % ids.len(), 0);
        values.iter().take(8).for_each(fields);
        let mut again = ByteBuf::new();
        values.chunks(ids.len()).for_each(|row| write_row(&mut again, row));
        assert_eq!(shape.digest(&shape.payload(again.as_slice())), shape.digest(payload));
    }
}

/// The conversions that parse text or do arithmetic.
fn fields(value: &Value<'_>) {
    fn read<F: Field + PartialEq>(value: &Value<'_>) {
        if let Ok(field) = F::from_value(value) {
            assert!(F::from_value(&field.to_value()).is_ok_and(|again| again == field));
        }
    }
    read::<i32>(value);
    read::<u64>(value);
    read::<Vec<Option<String>>>(value);
    #[cfg(feature = "chrono")]
    {
        read::<chrono::NaiveDate>(value);
        read::<chrono::NaiveTime>(value);
        read::<chrono::NaiveDateTime>(value);
        read::<chrono::DateTime<chrono::FixedOffset>>(value);
    }
}

#[cfg(all(test, feature = "memcached"))]
mod tests {
    use super::*;

    #[test]
    fn the_targets_hold_on_their_seeds_and_on_every_cut_of_them() {
        let targets = [("memcached", memcached as fn(&[u8])), ("entries", entries), ("log", log)];
        for (name, target) in targets {
            let folder = format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
            let seeds: Vec<_> = std::fs::read_dir(folder).unwrap().collect();
            assert!(!seeds.is_empty(), "{name}");
            for seed in seeds {
                let seed = std::fs::read(seed.unwrap().path()).unwrap();
                (0..=seed.len()).for_each(|cut| target(&seed[..cut]));
            }
        }
    }
}
