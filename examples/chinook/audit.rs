// Compares the cache's answers with those of plain SQL through sqlx.

struct Audit<'a> {
    cache: &'a Cache<Db>,
    compared: u64,
    mismatches: u64,
}

impl<'a> Audit<'a> {
    async fn of(cache: &'a Cache<Db>) -> crate::Result<Self> {
        let mut audit = Self { cache, compared: 0, mismatches: 0 };
        audit.catalogue().await?;
        audit.customers().await?;
        audit.invoices().await?;
        Ok(audit)
    }

    async fn catalogue(&mut self) -> crate::Result<()> {
        self.compare(Genre::query().order_by(Genre::GENRE_ID.asc()), "Genre ORDER BY 1").await?;
        let media = MediaType::query().order_by(MediaType::MEDIA_TYPE_ID.asc());
        self.compare(media, "MediaType ORDER BY 1").await?;
        let tracks = || Track::query().order_by(Track::TRACK_ID.asc());
        self.compare(tracks(), "Track ORDER BY 1").await?;
        let dear = tracks().filter(Track::UNIT_PRICE.gt(Decimal::new(99, 2)));
        self.compare(dear, "Track WHERE UnitPrice > 0.99 ORDER BY 1").await?;
        for Genre { genre_id, .. } in self.select::<Genre>("Genre").await? {
            let query = Track::query()
                .filter(Track::GENRE_ID.eq(genre_id))
                .filter(Track::MILLISECONDS.between(120_000, 360_000))
                .order_by(Track::MILLISECONDS.desc())
                .limit(20);
            let sql = format!(
                "Track WHERE GenreId = {genre_id} AND Milliseconds BETWEEN 120000 AND 360000 \
                 ORDER BY Milliseconds DESC, TrackId DESC LIMIT 20"
            );
            self.compare(query, &sql).await?;
        }
        Ok(())
    }

    async fn customers(&mut self) -> crate::Result<()> {
        let recent: NaiveDateTime = "2024-01-01T00:00:00".parse()?;
        let customers = || Customer::query().order_by(Customer::CUSTOMER_ID.asc());
        for Customer { customer_id: id, email, .. } in self.select::<Customer>("Customer").await? {
            self.compare(Customer::find(id), &format!("Customer WHERE CustomerId = {id}")).await?;
            let sql = format!("Customer WHERE Email = {} ORDER BY 1", quote(&email));
            self.compare(customers().filter(Customer::EMAIL.eq(email)), &sql).await?;

            let invoices = Invoice::query().filter(Invoice::CUSTOMER_ID.eq(id));
            let invoices = invoices.order_by(Invoice::INVOICE_ID.asc());
            let sql = format!("Invoice WHERE CustomerId = {id}");
            self.compare(invoices.clone(), &format!("{sql} ORDER BY 1")).await?;
            let large = Invoice::INVOICE_DATE.ge(recent).and(Invoice::TOTAL.gt(Decimal::TWO));
            let sql = format!("{sql} AND InvoiceDate >= '{recent}' AND Total > 2 ORDER BY 1");
            self.compare(invoices.filter(large), &sql).await?;
        }
        // Invoices also name the countries that every customer has left.
        let billed = self.select::<Invoice>("Invoice").await?.into_iter();
        let countries = billed.filter_map(|invoice| invoice.billing_country);
        for country in countries.collect::<std::collections::BTreeSet<_>>() {
            let sql = format!("Customer WHERE Country = {} ORDER BY 1", quote(&country));
            self.compare(customers().filter(Customer::COUNTRY.eq(country)), &sql).await?;
        }
        Ok(())
    }

    /// By every id up to the last, so that refunded invoices must be absent.
    async fn invoices(&mut self) -> crate::Result<()> {
        let invoices = self.select::<Invoice>("Invoice ORDER BY 1").await?;
        for id in 1..=invoices.last().map_or(0, |invoice| invoice.invoice_id) + TASKS as i32 {
            self.compare(Invoice::find(id), &format!("Invoice WHERE InvoiceId = {id}")).await?;
            let lines = InvoiceLine::query().filter(InvoiceLine::INVOICE_ID.eq(id));
            let lines = lines.order_by(InvoiceLine::INVOICE_LINE_ID.asc());
            self.compare(lines, &format!("InvoiceLine WHERE InvoiceId = {id} ORDER BY 1")).await?;
        }
        Ok(())
    }

    /// Asks twice: for what the workload left in the cache, and for what that read filled in.
    async fn compare<T>(&mut self, query: rapidash::Query<T>, from: &str) -> crate::Result<()>
    where
        T: rapidash::Model + PartialEq + std::fmt::Debug + Plain,
    {
        let expected = self.select::<T>(from).await?;
        for _ in 0..2 {
            let cached = query.clone().fetch_all(self.cache).await?;
            self.compared += 1;
            if cached != expected {
                self.mismatches += 1;
                let same = cached.iter().zip(&expected).take_while(|(a, b)| a == b).count();
                let (cached, expected) = (cached.get(same), expected.get(same));
                eprintln!("mismatch in {from}\n  cache: {cached:?}\n  SQL:   {expected:?}");
            }
        }
        Ok(())
    }

    /// `from` has its names in PascalCase.
    async fn select<T: Plain>(&self, from: &str) -> sqlx::Result<Vec<T>> {
        let (mut sql, mut quoted) = (String::from("SELECT * FROM "), false);
        for letter in from.chars() {
            quoted ^= letter == '\'';
            let starts_word = letter.is_uppercase() && sql.ends_with(char::is_lowercase);
            if CASE == "snake_case" && starts_word && !quoted {
                sql.push('_');
            }
            sql.push(letter);
        }
        sqlx::query_as(sqlx::AssertSqlSafe(sql))
            .persistent(false)
            .fetch_all(self.cache.pool())
            .await
    }
}

/// A row that sqlx can read.
trait Plain: for<'r> FromRow<'r, <Db as sqlx::Database>::Row> + Send + Unpin {}

impl<T: for<'r> FromRow<'r, <Db as sqlx::Database>::Row> + Send + Unpin> Plain for T {}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
