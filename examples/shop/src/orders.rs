//! Orders, in the second level. Placing one touches all three.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use rapidash::Backend;
use rapidash::prelude::*;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::leaderboard;
use crate::models::{NewOrder, Order, Product, User};
use crate::shop::Shared;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Basket {
    product_id: i64,
    quantity: i64,
}

pub(crate) async fn place<DB: Backend>(
    State(shop): Shared<DB>,
    Path(user_id): Path<i64>,
    Json(Basket { product_id, quantity }): Json<Basket>,
) -> Result<(StatusCode, Json<Order>)> {
    if !(1..=100).contains(&quantity) {
        return Err(Error::Invalid("quantity must be from 1 to 100"));
    }
    let products = shop.cache.table::<Product>().await?;
    let product = products.get(product_id).ok_or(Error::Invalid("no product has this id"))?;
    let total = product.price.checked_mul(quantity).ok_or(Error::BalanceTooLow)?;

    let placed = shop.cache.transaction(async |tx| {
        let user = User::find(user_id).fetch_optional(&mut *tx).await?;
        let mut user = user.ok_or(Error::NoSuchUser)?;
        if user.balance < total {
            return Err(Error::BalanceTooLow);
        }
        user.balance -= total;
        user.spent += total;
        // If another order has changed the user since the read, this conflicts and all runs again.
        tx.update(&mut user).await?;
        let order = tx.insert(NewOrder { user_id, product_id, quantity, total }).await?;
        // Held back until the database has committed, so that no reload can miss this order.
        tx.keyspace(&shop.leaderboard).delete(leaderboard::ALL_TIME).await?;
        Ok(order)
    });
    Ok((StatusCode::CREATED, Json(placed.await?)))
}

/// The latest 50. One entry holds all of a user's orders, and the process sorts and cuts them.
pub(crate) async fn list<DB: Backend>(
    State(shop): Shared<DB>,
    Path(user_id): Path<i64>,
) -> Result<Json<Vec<Order>>> {
    if !User::find(user_id).exists(&shop.cache).await? {
        return Err(Error::NoSuchUser);
    }
    let orders = Order::query().filter(Order::USER_ID.eq(user_id));
    Ok(Json(orders.order_by(Order::ID.desc()).limit(50).fetch_all(&shop.cache).await?))
}
