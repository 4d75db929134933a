// The workload: customers browse, buy, move and ask for refunds, all at once.

const TASKS: usize = 32;
const VISITS_PER_TASK: usize = 100;
const PLACES: [(&str, &str); 4] =
    [("São Paulo", "Brazil"), ("Montréal", "Canada"), ("Köln", "Germany"), ("Tromsø", "Norway")];

pub(crate) async fn run(
    pool: sqlx::Pool<Db>,
    script: &str,
    server: String,
) -> crate::Result<crate::Summary> {
    sqlx::raw_sql(sqlx::AssertSqlSafe(script)).execute(&pool).await?;
    let cache = Cache::builder(pool.clone())
        .install_triggers()
        .servers([server])
        .read_only::<Genre>()
        .read_only::<MediaType>()
        .read_only::<Track>()
        .read_write::<Customer>()
        .read_write::<Invoice>()
        .read_write::<InvoiceLine>()
        .warm_up()
        .await?;

    let customers = i32::try_from(Customer::query().count(&cache).await?)?;
    let (before, mut tasks) = (cache.stats(), tokio::task::JoinSet::new());
    for _ in 0..TASKS {
        tasks.spawn(serve(cache.clone(), customers));
    }
    let purchases = tasks.join_all().await.into_iter().sum::<rapidash::Result<u64>>()?;
    let stats = cache.stats() - before;

    let Audit { compared, mismatches, .. } = Audit::of(&cache).await?;
    cache.close().await;
    pool.close().await;
    Ok(crate::Summary { purchases, stats, compared, mismatches })
}

/// Returns the number of purchases.
async fn serve(cache: Cache<Db>, customers: i32) -> rapidash::Result<u64> {
    let mut purchases = 0;
    for _ in 0..VISITS_PER_TASK {
        let customer = Customer::find(fastrand::i32(1..=customers)).fetch_one(&cache).await?;
        let (id, basket) = (customer.customer_id, browse(&cache).await?);
        let latest = show_account(&cache, &customer).await?;
        match (fastrand::u8(..100), latest) {
            (0..20, _) if !basket.is_empty() => {
                cache.transaction(async move |tx| buy(tx, id, &basket).await).await?;
                purchases += 1;
            }
            (20..24, _) => cache.transaction(async move |tx| relocate(tx, id).await).await?,
            (24..28, Some(invoice)) => {
                cache.transaction(async move |tx| refund(tx, invoice).await).await?;
            }
            _ => {}
        }
    }
    Ok(purchases)
}

/// Picks a few tracks of one genre, with their prices.
async fn browse(cache: &Cache<Db>) -> rapidash::Result<Vec<(i32, Decimal)>> {
    let (genres, tracks) = (cache.table::<Genre>().await?, cache.table::<Track>().await?);
    let Some(genre) = fastrand::choice(genres.iter()) else { return Ok(Vec::new()) };
    let query = Track::query()
        .filter(Track::GENRE_ID.eq(genre.genre_id))
        .filter(Track::MILLISECONDS.ge(fastrand::i32(0..300_000)))
        .order_by(Track::MILLISECONDS.asc())
        .limit(fastrand::u64(1..=5));
    Ok(tracks.select(&query)?.iter().map(|track| (track.track_id, track.unit_price)).collect())
}

/// Reads what an account page shows, and returns the latest invoice's id.
async fn show_account(cache: &Cache<Db>, customer: &Customer) -> rapidash::Result<Option<i32>> {
    Customer::query().filter(Customer::EMAIL.eq(&customer.email)).fetch_one(cache).await?;
    Customer::query().filter(Customer::COUNTRY.eq(&customer.country)).count(cache).await?;
    let invoices = Invoice::query()
        .filter(Invoice::CUSTOMER_ID.eq(customer.customer_id))
        .order_by(Invoice::INVOICE_ID.desc())
        .limit(5)
        .fetch_all(cache)
        .await?;
    let ids = || invoices.iter().map(|invoice| invoice.invoice_id);
    let lines = InvoiceLine::query().filter(InvoiceLine::INVOICE_ID.is_in(ids()));
    lines.fetch_all(cache).await?;
    let Some(latest) = ids().next() else { return Ok(None) };
    Ok(Invoice::find(latest).exists(cache).await?.then_some(latest))
}

async fn buy(tx: &mut Transaction<Db>, id: i32, basket: &[(i32, Decimal)]) -> rapidash::Result<()> {
    let customer = Customer::find(id).fetch_one(&mut *tx).await?;
    let invoice = NewInvoice {
        customer_id: id,
        invoice_date: chrono::Utc::now().naive_utc(),
        billing_address: customer.address,
        billing_city: customer.city,
        billing_country: customer.country,
        total: basket.iter().map(|(_, price)| price).sum(),
    };
    let invoice_id = tx.insert(invoice).await?.invoice_id;
    for &(track_id, unit_price) in basket {
        tx.insert(NewInvoiceLine { invoice_id, track_id, unit_price, quantity: 1 }).await?;
    }
    Ok(())
}

/// Moves the customer from one entry of the index by country to another.
async fn relocate(tx: &mut Transaction<Db>, id: i32) -> rapidash::Result<()> {
    let mut customer = Customer::find(id).fetch_one(&mut *tx).await?;
    let (city, country) = PLACES[fastrand::usize(..PLACES.len())];
    (customer.city, customer.country) = (Some(city.into()), Some(country.into()));
    tx.update(&mut customer).await
}

async fn refund(tx: &mut Transaction<Db>, invoice: i32) -> rapidash::Result<()> {
    let lines = InvoiceLine::query().filter(InvoiceLine::INVOICE_ID.eq(invoice));
    lines.delete().execute(&mut *tx).await?;
    Invoice::find(invoice).delete().execute(tx).await.map(drop)
}
