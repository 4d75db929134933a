//! What the two derives generate. Warnings are errors here, since users would see them too.
#![deny(missing_docs, nonstandard_style, unused)]

use rapidash::__private::Role;
use rapidash::{Column, ErrorKind, Field, FieldType, Kind, Model, NewRow, Rapidash, Value};
use serde::{Deserialize, Serialize};

/// A public model, so that undocumented generated items would be reported.
#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "user \"logins\"", schema = "app", rename_all = "PascalCase")]
#[rapidash(unique(user_id, r#type), index(type, note), insert(derive(Deserialize, PartialEq)))]
pub struct Login {
    #[rapidash(primary_key, generated)]
    id: i64,
    /// Who logged in.
    #[rapidash(index)]
    pub user_id: u64,
    #[rapidash(column = "kind", insert(serde(rename = "kind")))]
    r#type: String,
    #[rapidash(default, unique)]
    note: Option<String>,
    #[rapidash(version)]
    revision: i32,
}

#[derive(Clone, Rapidash, sqlx::FromRow)]
#[rapidash(table = "seats", primary_key(row, def))]
#[sqlx(rename_all = "camelCase")]
struct Seat {
    #[sqlx(rename = "definition")]
    def: i16,
    row: String,
    #[sqlx(default)]
    is_free: bool,
}

#[derive(Clone, Rapidash)]
#[rapidash(table = "pairs")]
struct Pair {
    #[rapidash(primary_key, generated)]
    left: i32,
    #[rapidash(primary_key, generated)]
    right: u8,
}

#[derive(Debug, PartialEq, Field, sqlx::Type)]
#[sqlx(type_name = "failure", rename_all = "snake_case")]
enum Failure {
    HTTPError,
    Ipv6Only,
    #[sqlx(rename = "n/a")]
    Unknown,
}

#[derive(Debug, PartialEq, Field)]
#[rapidash(rename_all = "SCREAMING_SNAKE_CASE")]
enum Term {
    EarlySpring,
    #[rapidash(rename = "fall")]
    Autumn,
}

#[derive(Debug, PartialEq, Field)]
#[repr(i16)]
enum Level {
    Low = -1,
    Middle,
    High = 300,
}

#[derive(Debug, PartialEq, Field)]
#[repr(u64)]
enum Mask {
    All = u64::MAX,
}

#[derive(Debug, PartialEq, Field)]
struct Wrapper<T>(T);

#[derive(Debug, PartialEq, Field)]
#[sqlx(transparent)]
struct Email {
    address: String,
}

#[derive(Debug, PartialEq, Field, Serialize, Deserialize)]
#[rapidash(json)]
enum Shape<T> {
    Circle { radius: T },
}

fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}

fn columns<T: Model>() -> Vec<&'static str> {
    T::DEF.fields.iter().map(|field| field.column).collect()
}

fn indexes<T: Model>() -> Vec<(&'static [usize], bool)> {
    T::DEF.indexes.iter().map(|index| (index.fields, index.unique)).collect()
}

#[track_caller]
fn stores_as<F: Field + PartialEq + std::fmt::Debug>(field: F, value: Value<'_>) {
    assert_eq!(field.to_value(), value);
    assert_eq!(F::from_value(&value).unwrap(), field);
}

#[test]
fn the_definition_follows_the_attributes() {
    let def = Login::DEF;
    assert_eq!((def.name, def.schema, def.table), ("Login", Some("app"), "user \"logins\""));
    assert_eq!(columns::<Login>(), ["Id", "UserId", "kind", "Note", "Revision"]);
    assert_eq!((def.fields[2].name, def.fields[3].type_name), ("type", "Option<String>"));
    assert_eq!(def.fields[3].ty, FieldType::of::<Option<String>>());
    let roles: Vec<_> = def.fields.iter().map(|field| field.role).collect();
    assert_eq!(roles, [Role::Generated, Role::Given, Role::Given, Role::Default, Role::Version]);
    assert_eq!(
        indexes::<Login>(),
        [(&[0][..], true), (&[3], true), (&[1, 2], true), (&[1], false), (&[2, 3], false)]
    );
    let _: (Column<Login, u64>, Column<Login, String>) = (Login::USER_ID, Login::TYPE);
}

#[test]
fn sqlx_renames_apply() {
    assert_eq!(columns::<Seat>(), ["definition", "row", "isFree"]);
}

#[test]
fn a_composite_key_is_a_tuple_in_its_declared_order() {
    fn key<T: Model<Key = K>, K>() -> &'static [usize] {
        T::DEF.indexes[0].fields
    }
    assert_eq!(key::<Login, i64>(), [0]);
    assert_eq!(key::<Seat, (String, i16)>(), [1, 0]);
    assert_eq!(key::<Pair, (i32, u8)>(), [0, 1]);
}

#[test]
fn rows_round_trip() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let login = Login {
            id: rng.i64(..),
            user_id: rng.u64(..),
            r#type: rng.char(..).into(),
            note: rng.bool().then(|| rng.char(..).into()),
            revision: rng.i32(..),
        };
        let row: Vec<_> = (0..6).map(|position| login.value(position)).collect();
        assert_eq!(row[5], Value::Null);
        assert_eq!(Login::from_values(&row).unwrap(), login);
    }
}

#[test]
fn an_unreadable_row_names_the_field() {
    let error = Login::from_values(&[Value::Int(1), text("secret")]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conversion);
    assert_eq!(
        error.to_string(),
        "cannot read `Login.user_id` (u64) from the column `UserId` of `user \"logins\"`: \
         expected an integer, found text"
    );
    let short = Login::from_values(&[Value::Int(1)]).unwrap_err().to_string();
    assert!(short.contains("`Login.user_id`") && short.ends_with("too few values"), "{short}");
}

#[test]
fn the_insert_struct_leaves_out_what_the_database_supplies() {
    let mut new = NewLogin { user_id: 7, r#type: "web".into(), note: None };
    let row: Vec<_> = (0..6).map(|position| new.value(position)).collect();
    assert_eq!(
        row,
        [None, Some(Value::Int(7)), Some(text("web")), None, Some(Value::Int(1)), None]
    );
    assert_eq!(new, serde_json::from_str(r#"{"user_id": 7, "kind": "web"}"#).unwrap());
    new.note = Some(None);
    assert_eq!(new.value(3), Some(Value::Null));
    assert_eq!(NewPair {}.value(0), None);
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn labels_are_spelled_as_sqlx_spells_them() {
    use sqlx::Connection;

    let mut db = sqlx::SqliteConnection::connect("sqlite::memory:").await.unwrap();
    for failure in [Failure::HTTPError, Failure::Ipv6Only, Failure::Unknown] {
        let query = sqlx::query_scalar("SELECT ?").bind(&failure);
        let label: String = query.fetch_one(&mut db).await.unwrap();
        stores_as(failure, text(&label));
    }
}

#[test]
fn labels_work_without_sqlx() {
    assert_eq!(Term::KIND, Kind::Enum(&["EARLY_SPRING", "fall"]));
    stores_as(Term::Autumn, text("fall"));
    let set = Vec::<Term>::from_value(&text("EARLY_SPRING,fall")).unwrap();
    assert_eq!(set, [Term::EarlySpring, Term::Autumn]);
    assert_eq!(
        Term::from_value(&text("secret")).unwrap_err().to_string(),
        r#"the text is no label of `Term`, which has ["EARLY_SPRING", "fall"]"#
    );
}

#[test]
fn an_enum_with_a_repr_is_its_discriminant() {
    assert_eq!(Level::KIND, i16::KIND);
    stores_as(Level::Low, Value::Int(-1));
    stores_as(Level::Middle, Value::Int(0));
    stores_as(Level::High, Value::Int(300));
    stores_as(Mask::All, Value::BigUint(u64::MAX));
    let error = Level::from_value(&Value::Int(65_536)).unwrap_err();
    assert_eq!(error.to_string(), "65536 is no variant of `Level`, which has [-1, 0, 300]");
}

#[test]
fn a_newtype_delegates_everything() {
    type Token = Wrapper<Option<uuid::Uuid>>;
    assert_eq!((Token::KIND, Token::NULLABLE), (Kind::Uuid, true));
    let nil = uuid::Uuid::nil();
    assert_eq!(Token::TO_TEXT.unwrap()(&nil.to_value()), Some(nil.to_string()));
    stores_as::<Token>(Wrapper(None), Value::Null);
    stores_as(vec![Wrapper(7u8)], Value::Array(vec![Value::Int(7)]));
    stores_as(Email { address: "a@b".into() }, text("a@b"));
}

#[test]
fn a_serde_type_is_stored_as_json() {
    assert_eq!(Shape::<u8>::KIND, Kind::Json);
    stores_as(Shape::Circle { radius: 2 }, text(r#"{"Circle":{"radius":2}}"#));
}
