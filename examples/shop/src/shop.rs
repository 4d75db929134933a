//! What requests share, which level holds what, and the routes.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use rapidash::Backend;
use rapidash::prelude::*;
use sqlx::Pool;

use crate::error::Result;
use crate::leaderboard::{self, Leaderboard};
use crate::models::{Order, Product, User};
use crate::top_ups::{self, PlainSql};
use crate::{orders, users};

pub(crate) struct Shop<DB: Backend> {
    pub(crate) cache: Cache<DB>,
    pub(crate) leaderboard: Leaderboard,
    pub(crate) pool: Pool<DB>,
}

/// How a handler asks for the shop.
pub(crate) type Shared<DB> = State<Arc<Shop<DB>>>;

impl<DB: PlainSql> Shop<DB> {
    pub(crate) async fn open(pool: Pool<DB>, servers: &[String]) -> rapidash::Result<Self> {
        let cache = Cache::builder(pool.clone())
            .install_triggers()
            .servers(servers)
            .read_only::<Product>()
            .read_write::<User>()
            .read_write::<Order>()
            .warm_up()
            .await?;
        Ok(Self { leaderboard: leaderboard::keyspace(&cache), cache, pool })
    }

    pub(crate) fn router(self) -> Router {
        Router::new()
            .route("/products", get(products::<DB>))
            .route("/users", post(users::create::<DB>))
            .route("/users/{id}", get(users::show::<DB>))
            .route("/users/{id}/orders", get(orders::list::<DB>).post(orders::place::<DB>))
            .route("/users/{id}/top-ups", post(top_ups::create::<DB>))
            .route("/leaderboard", get(leaderboard::show::<DB>))
            .layer(self.cache.sync_layer())
            .layer(DefaultBodyLimit::max(4096))
            .with_state(Arc::new(self))
    }
}

/// The first level answers this from memory, with no round trip.
async fn products<DB: Backend>(State(shop): Shared<DB>) -> Result<Json<Vec<Product>>> {
    Ok(Json(Product::query().order_by(Product::ID.asc()).fetch_all(&shop.cache).await?))
}
