//! Wrappers and functions that convert the protocol's types to and from columns.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{MemoryId, Owner, RunId, Usage, Usd};
use rusqlite::{
    Row, RowIndex, ToSql,
    types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IntoDeserializer},
};

/// A value held as JSON text.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        serde_json::to_string(&self.0)
            .map(Into::into)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// An enum held as its variant's name.
pub(super) struct Named<T>(pub T);

impl<T: DeserializeOwned> FromSql for Named<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let name = value.as_str()?.into_deserializer();
        T::deserialize(name).map(Self).map_err(FromSqlError::other::<serde::de::value::Error>)
    }
}

/// A time held as milliseconds.
pub(super) struct Time(pub DateTime<Utc>);

impl ToSql for Time {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.timestamp_millis().into())
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let millis = value.as_i64()?;
        DateTime::from_timestamp_millis(millis).map(Self).ok_or(FromSqlError::OutOfRange(millis))
    }
}

/// Stores a [`RunId`] as text and a [`MemoryId`] as an integer. Either may be in an `Option`.
pub(super) struct Id<T>(pub T);

/// An id that [`Id`] can bind to a parameter.
pub(super) trait BindId {
    fn value(&self) -> ValueRef<'_>;
}

impl BindId for RunId {
    fn value(&self) -> ValueRef<'_> {
        ValueRef::Text(self.as_str().as_bytes())
    }
}

impl BindId for MemoryId {
    fn value(&self) -> ValueRef<'_> {
        ValueRef::Integer(self.0)
    }
}

impl<T: BindId> BindId for Option<T> {
    fn value(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::value)
    }
}

impl<T: BindId> BindId for &T {
    fn value(&self) -> ValueRef<'_> {
        T::value(self)
    }
}

impl<T: BindId> ToSql for Id<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(self.0.value()))
    }
}

/// An id that [`Id`] can read from a column.
pub(super) trait ReadId: Sized {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self>;
}

impl ReadId for RunId {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str().map(Self::from)
    }
}

impl ReadId for MemoryId {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

impl<T: ReadId> ReadId for Option<T> {
    fn read(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Null => Ok(None),
            _ => T::read(value).map(Some),
        }
    }
}

impl<T: ReadId> FromSql for Id<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        T::read(value).map(Self)
    }
}

pub(super) fn id<T: ReadId>(row: &Row<'_>, column: impl RowIndex) -> rusqlite::Result<T> {
    Ok(row.get::<_, Id<T>>(column)?.0)
}

pub(super) fn json<T: DeserializeOwned>(
    row: &Row<'_>,
    column: &str,
) -> rusqlite::Result<Option<T>> {
    Ok(row.get::<_, Option<Json<T>>>(column)?.map(|json| json.0))
}

pub(super) fn owner(row: &Row<'_>) -> rusqlite::Result<Owner> {
    Ok(Owner::new(row.get_ref("key")?.as_str()?, Some(row.get_ref("user")?.as_str()?)))
}

pub(super) fn time(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<DateTime<Utc>>> {
    Ok(row.get::<_, Option<Time>>(column)?.map(|time| time.0))
}

/// Fails the transaction unless exactly one row changed. That detects a row which changed after it
/// was read.
pub(super) fn exactly_one(changed: usize) -> rusqlite::Result<()> {
    if changed == 1 { Ok(()) } else { Err(rusqlite::Error::StatementChangedRows(changed)) }
}

pub(super) fn usage(row: &Row<'_>) -> rusqlite::Result<Usage> {
    let (prompt_tokens, completion_tokens) =
        (row.get("prompt_tokens")?, row.get("completion_tokens")?);
    Ok(Usage {
        prompt_tokens,
        completion_tokens,
        total_tokens: prompt_tokens + completion_tokens,
        cached_tokens: row.get("cached_tokens")?,
        cache_write_tokens: row.get("cache_write_tokens")?,
        reasoning_tokens: row.get("reasoning_tokens")?,
        calls: row.get("calls")?,
        usd: Usd(row.get("usd")?),
        estimated: row.get("estimated")?,
        held_tokens: row.get("held_tokens")?,
        held_usd: Usd(row.get("held_usd")?),
    })
}

#[cfg(test)]
mod tests {
    use rusqlite::{Connection, params};

    use super::*;

    #[test]
    fn ids_are_stored_as_plain_text_integers_and_nulls_and_read_back() {
        let db = Connection::open_in_memory().unwrap();
        let (run, memory) = (RunId::from("run_1.w2"), MemoryId((3 << 32) + 4));
        let values = params![Id(&run), Id(Some(memory)), Id(None::<RunId>)];
        let select = "SELECT ?, ?, ?";
        let plain: (String, i64, Option<String>) =
            db.query_row(select, values, |row| row.try_into()).unwrap();
        assert_eq!(plain, ("run_1.w2".into(), memory.0, None));
        let read: (RunId, Option<MemoryId>, Option<RunId>) = db
            .query_row(select, values, |row| Ok((id(row, 0)?, id(row, 1)?, id(row, 2)?)))
            .unwrap();
        assert_eq!(read, (run, Some(memory), None));
    }
}
