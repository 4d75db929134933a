//! One row at a time: string keys, composite keys, 40 columns, and reads that are not cached.

use rapidash::Assignment;
use rapidash::prelude::*;

use crate::models::{Account, Member, Order, Profile};
use crate::plain::{Bound, Database, Row};
use crate::reads::{Lookup, one};
use crate::rig::{Rig, Site};
use crate::support::durable;
use crate::support::measure::{Load, Outcome};
use crate::tables::{ACCOUNTS, MEMBERS, ORDERS, PROFILES, email, member};
use crate::timing::{Deck, alone};
use crate::writes::ORDER;

const CASES: &[&str] = &[
    "string_hit",
    "string_miss",
    "string_update",
    "composite_hit",
    "composite_miss",
    "composite_update",
    "columns40_hit",
    "columns40_miss",
    "columns40_update",
    "bypass",
    "uncached_read",
    "uncached_update",
];

pub(crate) const READS: Load = alone(41, 30);
pub(crate) const WRITES: Load = alone(31, 8);

static ACCOUNT: Lookup<Account> = Lookup {
    table: "accounts",
    query: |keys| Account::find(email(keys[0])),
    condition: "email = ?",
    values: |keys| vec![Bound::Text(email(keys[0]))],
    rows_per_key: 1,
};

static BYPASSED: Lookup<Account> =
    Lookup { query: |keys| Account::find(email(keys[0])).bypass_cache(), ..ACCOUNT };

static MEMBER: Lookup<Member> = Lookup {
    table: "members",
    query: |keys| Member::find(member(keys[0])),
    condition: "team_id = ? AND user_id = ?",
    values: |keys| <[_; 2]>::from(member(keys[0])).map(Bound::Int).into(),
    rows_per_key: 1,
};

static PROFILE: Lookup<Profile> = Lookup {
    table: "profiles",
    query: |keys| Profile::find(keys[0]),
    condition: "id = ?",
    values: one,
    rows_per_key: 1,
};

pub(crate) async fn run<DB: Database>(site: &mut Site<'_, DB>) {
    let cases = site.wanted(CASES);
    if cases.is_empty() {
        return;
    }
    let url = site.seed(&[&ACCOUNTS, &MEMBERS, &PROFILES, &ORDERS]).await;
    let store = durable(DB::STORE);
    let rig = Rig::<DB>::start(&url, vec![store.url()], &|builder| {
        let builder = builder.read_write::<Account>().read_write::<Member>();
        builder.read_write::<Profile>().uncached::<Order>()
    })
    .await;
    let [accounts, members, profiles, orders] =
        &mut [ACCOUNTS, MEMBERS, PROFILES, ORDERS].map(|table| Deck::new(0..table.rows));
    for case in cases {
        let outcome = match case.split_once('_').unwrap_or((case, "")) {
            ("string", kind) => {
                keyed(kind, rig, &ACCOUNT, accounts, || Account::VISITS.add(1)).await
            }
            ("composite", kind) => {
                keyed(kind, rig, &MEMBER, members, || Member::VISITS.add(1)).await
            }
            ("columns40", kind) => {
                keyed(kind, rig, &PROFILE, profiles, || Profile::VISITS.add(1)).await
            }
            ("bypass", _) => BYPASSED.time(rig, accounts.deal(1000), 1, READS).await,
            ("uncached", "read") => ORDER.time(rig, orders.deal(1000), 1, READS).await,
            _ => ORDER.update(rig, orders.deal(100), || Order::VISITS.add(1), WRITES).await,
        };
        site.add(case, outcome);
    }
    rig.stop().await;
}

async fn keyed<DB: Database, T: Row>(
    kind: &str,
    rig: &'static Rig<DB>,
    lookup: &'static Lookup<T>,
    deck: &mut Deck,
    visit: fn() -> Assignment<T>,
) -> Outcome {
    match kind {
        "hit" => lookup.hit(rig, deck.deal(300), 1, READS).await,
        "miss" => lookup.miss(rig, deck, 1, READS).await,
        _ => {
            let keys = deck.deal(100);
            lookup.fill(rig, keys, 1).await;
            lookup.update(rig, keys, visit, WRITES).await
        }
    }
}
