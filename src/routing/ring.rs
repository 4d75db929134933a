//! Consistent hashing: keys fall into fixed slots, and each slot goes to the server that ranks
//! highest for it. A lookup costs the same for any number of servers.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::hash::combine;
use super::sets::{servers_of, set_and_server};

const SLOTS: u64 = 8192;
const PAGE: usize = 64;
const MAX_DEPARTED: usize = 16;

/// [Virtual nodes](super::sets) by name, each with a number drawn when it joined or left.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ring {
    members: BTreeMap<String, u64>,
    /// A slot that a departed server took and gave back must not find its old entries, so these
    /// stay on to salt the slots that they would own.
    departed: BTreeMap<String, u64>,
    epoch: u64,
}

impl Ring {
    pub(crate) fn vnodes(&self) -> impl Iterator<Item = &String> + Clone {
        self.members.keys()
    }

    pub(crate) fn changed_to(&self, names: &[String], random: impl Fn() -> u64) -> Self {
        let mut next = self.clone();
        for name in self.members.keys().filter(|name| !names.contains(name)) {
            next.members.remove(name);
            next.departed.insert(name.clone(), random());
        }
        for name in names {
            next.departed.remove(name);
            next.members.entry(name.clone()).or_insert_with(&random);
        }
        if servers_of(next.departed.keys()).len() > MAX_DEPARTED {
            next.departed.clear();
            next.epoch = random();
        }
        next
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot {
    /// A position in [`Ring::vnodes`].
    pub(super) member: usize,
    /// Changes whenever the slot's owner does, and never goes back to an earlier value.
    pub(super) salt: u64,
}

/// One server set. Each slot is ranked when it is first used, so that a new ring does not hold up a poll.
#[derive(Debug)]
pub(super) struct Slots {
    /// The hash of each vnode's name, its number, and its position in the ring.
    members: Vec<(u64, u64, usize)>,
    departed: Vec<(u64, u64, usize)>,
    epoch: u64,
    ranked: Box<[OnceLock<Page>]>,
}

type Page = Box<[OnceLock<Option<Slot>>; PAGE]>;

impl Slots {
    pub(super) fn new(ring: &Ring, set: &str) -> Self {
        let seeded = |vnodes: &BTreeMap<String, u64>| -> Vec<_> {
            let own =
                vnodes.iter().enumerate().filter(|(_, (vnode, _))| set_and_server(vnode).0 == set);
            own.map(|(at, (vnode, &number))| (xxh3_64(vnode.as_bytes()), number, at)).collect()
        };
        Self {
            members: seeded(&ring.members),
            departed: seeded(&ring.departed),
            epoch: ring.epoch,
            ranked: (0..SLOTS as usize / PAGE).map(|_| OnceLock::new()).collect(),
        }
    }

    /// `None` for an empty ring.
    #[inline]
    pub(super) fn of(&self, key: &str) -> Option<Slot> {
        let slot = xxh3_64(key.as_bytes()) % SLOTS;
        let page = self.ranked[slot as usize / PAGE]
            .get_or_init(|| Box::new([const { OnceLock::new() }; PAGE]));
        *page[slot as usize % PAGE].get_or_init(|| self.rank(slot))
    }

    fn rank(&self, slot: u64) -> Option<Slot> {
        let ranks =
            self.members.iter().map(|&(seed, number, at)| (combine(seed, slot), number, at));
        let (rank, number, member) = ranks.max()?;
        let above = self.departed.iter().filter(|&&(seed, ..)| combine(seed, slot) > rank);
        let salt = above.fold(combine(self.epoch, number), |salt, gone| combine(salt, gone.1));
        Some(Slot { member, salt })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random() -> u64 {
        fastrand::u64(..)
    }

    fn names(count: usize) -> Vec<String> {
        (0..count).map(|n| format!("memcached://127.0.0.1:{}", 11211 + n)).collect()
    }

    fn all(ring: &Ring) -> Vec<Slot> {
        let slots = Slots::new(ring, "");
        (0..SLOTS).filter_map(|slot| slots.rank(slot)).collect()
    }

    fn kept(a: &Ring, b: &Ring) -> f64 {
        let (a, b) = (all(a), all(b));
        a.iter().zip(&b).filter(|(a, b)| a.salt == b.salt).count() as f64 / SLOTS as f64
    }

    #[test]
    fn a_change_moves_only_the_changed_servers_share() {
        let three = Ring::default().changed_to(&names(3), random);
        let four = three.changed_to(&names(4), random);
        let back = four.changed_to(&names(3), random);
        assert!((0.73..0.77).contains(&kept(&three, &four)));
        assert_eq!(kept(&four, &back), kept(&three, &four));
        assert_eq!(
            kept(&three, &back),
            kept(&three, &four),
            "slots that came back have a new salt"
        );
    }

    #[test]
    fn sixteen_servers_share_evenly() {
        let slots = all(&Ring::default().changed_to(&names(16), random));
        for member in 0..16 {
            let share = slots.iter().filter(|slot| slot.member == member).count();
            assert!((435..590).contains(&share), "{share}");
        }
    }

    /// Builds of different releases must place keys alike.
    #[test]
    fn placement_is_fixed() {
        let slots = Slots::new(&Ring::default().changed_to(&names(3), random), "");
        let members: String =
            (0..24).map(|n| slots.of(&format!("key{n}")).unwrap().member.to_string()).collect();
        assert_eq!(members, "211022120210020121212111");
    }

    #[test]
    fn past_sixteen_departures_every_slot_starts_afresh() {
        let full = Ring::default().changed_to(&names(MAX_DEPARTED + 2), random);
        let two = full.changed_to(&names(2), random);
        assert!(kept(&full, &two) > 0.05);
        assert_eq!(kept(&two, &two.changed_to(&names(1), random)), 0.0);
    }
}
