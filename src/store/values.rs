//! A statement's parameters and a result's rows, the same for both databases.

use std::error::Error as StdError;
use std::str::FromStr;

use bytes::BytesMut;
use rusqlite::types::{Assign, FromSqlResult, ValueRef};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::base::error::{Error, Result};
use crate::model::records::Time;

type Failure = Box<dyn StdError + Sync + Send>;

/// The parameters `?1`, `?2`, … of a statement.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::store::values::Param::of(&$value)),*] };
}
pub(super) use params;

/// PostgreSQL must be told a parameter's type even when its value is null.
#[derive(Debug, Clone, Copy)]
pub struct Param<'a> {
    pub kind: ColumnType,
    pub value: ValueRef<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    Integer,
    Real,
    Text,
    Blob,
}

pub trait Stored {
    const TYPE: ColumnType;

    fn stored(&self) -> ValueRef<'_>;
}

#[derive(Clone, Copy)]
pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

struct Cell<'a>(ValueRef<'a>);

impl<'a> Param<'a> {
    pub fn of<T: Stored + ?Sized>(value: &'a T) -> Self {
        Self { kind: T::TYPE, value: value.stored() }
    }

    pub fn optional<T: Stored + ?Sized>(value: Option<&'a T>) -> Self {
        Self { kind: T::TYPE, value: value.map_or(ValueRef::Null, T::stored) }
    }
}

macro_rules! stored {
    ($($rust:ty: $kind:ident, |$value:ident| $convert:expr;)+) => {$(
        impl Stored for $rust {
            const TYPE: ColumnType = ColumnType::$kind;

            fn stored(&self) -> ValueRef<'_> {
                let $value = self;
                ValueRef::$kind($convert)
            }
        }
    )+};
}

stored! {
    i64: Integer, |number| *number;
    u32: Integer, |number| (*number).into();
    Time: Integer, |time| time.millis();
    f64: Real, |number| *number;
    str: Text, |text| text.as_bytes();
    String: Text, |text| text.as_bytes();
    [u8]: Blob, |bytes| bytes;
    [u8; 16]: Blob, |bytes| bytes;
}

impl<T: Stored + ?Sized> Stored for &T {
    const TYPE: ColumnType = T::TYPE;

    fn stored(&self) -> ValueRef<'_> {
        T::stored(self)
    }
}

impl<T: Stored> Stored for Option<T> {
    const TYPE: ColumnType = T::TYPE;

    fn stored(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::stored)
    }
}

impl rusqlite::types::FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self::from_millis)
    }
}

impl ColumnType {
    /// The type of one such value, and of an array of them.
    pub fn in_postgres(self) -> (Type, Type) {
        match self {
            Self::Integer => (Type::INT8, Type::INT8_ARRAY),
            Self::Real => (Type::FLOAT8, Type::FLOAT8_ARRAY),
            Self::Text => (Type::TEXT, Type::TEXT_ARRAY),
            Self::Blob => (Type::BYTEA, Type::BYTEA_ARRAY),
        }
    }
}

impl rusqlite::ToSql for Param<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        rusqlite::ToSql::to_sql(&self.value, place)
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, column: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match self.value {
            ValueRef::Null => Ok(IsNull::Yes),
            ValueRef::Integer(number) => number.to_sql_checked(column, out),
            ValueRef::Real(number) => number.to_sql_checked(column, out),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.to_sql(column, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(column: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(Self(match *column {
            Type::INT8 => ValueRef::Integer(i64::from_sql(column, raw)?),
            Type::INT4 => ValueRef::Integer(i32::from_sql(column, raw)?.into()),
            Type::BOOL => ValueRef::Integer(bool::from_sql(column, raw)?.into()),
            Type::FLOAT8 => ValueRef::Real(f64::from_sql(column, raw)?),
            Type::TEXT => ValueRef::Text(raw),
            Type::BYTEA => ValueRef::Blob(raw),
            _ => return Err(format!("a column of type {column}").into()),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self(ValueRef::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl<'a> Row<'a> {
    pub fn value(self, column: usize) -> Result<ValueRef<'a>> {
        match self {
            Self::Sqlite(row) => Ok(row.get_ref(column)?),
            Self::Postgres(row) => row.try_get(column).map(|Cell(value)| value).map_err(damaged),
        }
    }

    pub fn get<T: rusqlite::types::FromSql>(self, column: usize) -> Result<T> {
        T::column_result(self.value(column)?).map_err(damaged)
    }

    pub fn text(self, column: usize) -> Result<&'a str> {
        std::str::from_utf8(self.value(column)?.as_bytes().map_err(damaged)?).map_err(damaged)
    }

    pub fn parse<T: FromStr<Err = Error>>(self, column: usize) -> Result<T> {
        self.text(column)?.parse().map_err(damaged)
    }

    /// A column's bytes, whatever was done to them.
    pub fn bytes(self, column: usize) -> Result<Option<&'a [u8]>> {
        Ok(self.value(column)?.as_bytes().ok())
    }
}

/// The cause may quote the record, so only the audit log gets it.
pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::unavailable("the store holds a damaged record").because(cause).fatal()
}
