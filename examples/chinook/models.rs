//! Chinook's tables as structs, which both Rapidash and sqlx can read.

/// Takes the case of the column names, the type that sqlx reads prices as (it has no `Decimal` for
/// SQLite), and the table names.
macro_rules! models {
    ($case:tt, $price:tt, $genre:tt $media:tt $track:tt $customer:tt $invoice:tt $line:tt) => {
        use chrono::NaiveDateTime;
        use rapidash::prelude::*;
        use rust_decimal::Decimal;
        use sqlx::FromRow;

        const CASE: &str = $case;

        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = $genre)]
        #[sqlx(rename_all = $case)]
        struct Genre {
            #[rapidash(primary_key, generated)]
            genre_id: i32,
            name: Option<String>,
        }

        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = $media)]
        #[sqlx(rename_all = $case)]
        struct MediaType {
            #[rapidash(primary_key, generated)]
            media_type_id: i32,
            name: Option<String>,
        }

        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = $track, index(genre_id, milliseconds), index(media_type_id))]
        #[sqlx(rename_all = $case)]
        struct Track {
            #[rapidash(primary_key, generated)]
            track_id: i32,
            name: String,
            album_id: Option<i32>,
            media_type_id: i32,
            genre_id: Option<i32>,
            composer: Option<String>,
            milliseconds: i32,
            bytes: Option<i32>,
            #[sqlx(try_from = $price)]
            unit_price: Decimal,
        }

        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = $customer, index(email), index(country))]
        #[sqlx(rename_all = $case)]
        struct Customer {
            #[rapidash(primary_key, generated)]
            customer_id: i32,
            first_name: String,
            last_name: String,
            address: Option<String>,
            city: Option<String>,
            country: Option<String>,
            email: String,
        }

        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = $invoice, index(customer_id))]
        #[sqlx(rename_all = $case)]
        struct Invoice {
            #[rapidash(primary_key, generated)]
            invoice_id: i32,
            customer_id: i32,
            invoice_date: NaiveDateTime,
            billing_address: Option<String>,
            billing_city: Option<String>,
            billing_country: Option<String>,
            #[sqlx(try_from = $price)]
            total: Decimal,
        }

        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = $line, index(invoice_id))]
        #[sqlx(rename_all = $case)]
        struct InvoiceLine {
            #[rapidash(primary_key, generated)]
            invoice_line_id: i32,
            invoice_id: i32,
            track_id: i32,
            #[sqlx(try_from = $price)]
            unit_price: Decimal,
            quantity: i32,
        }
    };
}

pub(crate) use models;
