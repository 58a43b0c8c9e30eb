//! The store's format in PostgreSQL, which has the same numbers as the SQLite file's.

use super::connection::Connection;
use crate::base::error::{Error, Result};

/// Each with the format that it makes. A released one is never edited.
const MIGRATIONS: &[(i64, &str)] =
    &[(2, include_str!("../migrations/postgres-2.sql")), (3, include_str!("../migrations/postgres-3.sql"))];

/// Replicas that start together take turns, and each looks again once it is its turn.
pub fn bring_up_to_date(connection: &Connection) -> Result<()> {
    if pending(connection)?.is_empty() {
        return Ok(());
    }
    connection.begin_migration()?;
    for (format, migration) in pending(connection)? {
        connection.run(&format!("{migration}; UPDATE store_format SET number = {format}"))?;
    }
    connection.commit()
}

fn pending(connection: &Connection) -> Result<Vec<(i64, &'static str)>> {
    let number = |sql| connection.number(sql, &[]);
    let is_made =
        "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'store_format'";
    let format = if number(is_made)? == 0 { 0 } else { number("SELECT number FROM store_format")? };
    let newest = MIGRATIONS.last().map_or(0, |(format, _)| *format);
    if format > newest {
        return Err(Error::unavailable(format!(
            "the store has format {format}, and this release reads up to {newest}; use a newer one"
        )));
    }
    Ok(MIGRATIONS.iter().copied().filter(|(made, _)| *made > format).collect())
}
