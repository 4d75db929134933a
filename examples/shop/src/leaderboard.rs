//! The ten users who have spent most. No index entry holds that, so it is a last-level value.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use rapidash::prelude::*;
use rapidash::{Backend, Loader};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::models::User;
use crate::shop::Shared;

/// The keyspace's only key.
pub(crate) const ALL_TIME: &str = "all-time";

pub(crate) type Leaderboard = Keyspace<str, Vec<Rank>>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rank {
    name: String,
    spent: i64,
}

/// It has no local tier, so every process sees an order's delete at once.
pub(crate) fn keyspace<DB: Backend>(cache: &Cache<DB>) -> Leaderboard {
    // Unlike a row, a value can outlive a delete that its server missed. The TTL bounds that.
    let builder = cache.keyspace::<str, Vec<Rank>>("leaderboard").ttl(Duration::from_secs(60));
    let cache = cache.clone();
    builder.loader(Loader::new(move |_keys| load(cache.clone()))).build()
}

async fn load<DB: Backend>(cache: Cache<DB>) -> rapidash::Result<[(String, Vec<Rank>); 1]> {
    let buyers = User::query().filter(User::SPENT.gt(0));
    let top = buyers.order_by(User::SPENT.desc()).limit(10).fetch_all(&cache).await?;
    let ranks = top.into_iter().map(|user| Rank { name: user.name, spent: user.spent });
    Ok([(ALL_TIME.into(), ranks.collect())])
}

pub(crate) async fn show<DB: Backend>(State(shop): Shared<DB>) -> Result<Json<Vec<Rank>>> {
    let ranks = shop.leaderboard.load(ALL_TIME).await?;
    Ok(Json(ranks.map(|ranks| ranks.to_vec()).unwrap_or_default()))
}
