//! Questions to the file.

use sqlx::{AssertSqlSafe, SqliteConnection};

use super::file::Trouble;
use super::{Query, Record};
use crate::wire::Incident;

fn parse<T: serde::de::DeserializeOwned>(document: &[u8]) -> Result<T, Trouble> {
    serde_json::from_slice(document).map_err(|_| Trouble::Damaged("a record is not the JSON that was written".into()))
}

/// Each with its key, in no order. The work is done in an index, and only the records that are given are read.
pub async fn select<T: Record>(connection: &mut SqliteConnection, query: &Query) -> Result<Vec<(String, T)>, Trouble> {
    let index = match query {
        Query { since: Some(_), .. } => "by_last_seen",
        Query { rank: Some(_), .. } => "by_rank",
        Query { cluster: Some(_), .. } => "by_cluster",
        _ => "by_start",
    };
    let conditions = [
        query.cluster.as_ref().map(|_| " AND cluster = ?2".into()),
        query.since.map(|since| format!(" AND last_seen >= {}", since.as_millisecond())),
        query.before.map(|before| format!(" AND start < {}", before.as_millisecond())),
        query.rank.map(|rank| format!(" AND rank = {}", rank as u8)),
    ];
    let conditions: String = conditions.into_iter().flatten().collect();
    let sql = format!(
        "SELECT CAST(key AS BLOB), CAST(document AS BLOB) FROM records WHERE rowid IN (\
           SELECT rowid FROM records INDEXED BY {index} WHERE kind = ?1{conditions} ORDER BY start DESC LIMIT ?3)"
    );
    let statement = sqlx::query_as::<_, (Vec<u8>, Vec<u8>)>(AssertSqlSafe(sql)).bind(T::KIND).bind(&query.cluster);
    let rows = statement.bind(query.limit as i64).fetch_all(connection).await?;
    rows.iter().map(|(key, document)| Ok((String::from_utf8_lossy(key).into(), parse(document)?))).collect()
}

async fn get<T: serde::de::DeserializeOwned>(
    connection: &mut SqliteConnection,
    kind: &str,
    key: &str,
) -> Result<Option<T>, Trouble> {
    let statement =
        sqlx::query_scalar::<_, Vec<u8>>("SELECT CAST(document AS BLOB) FROM records WHERE kind = ? AND key = ?");
    statement.bind(kind).bind(key).fetch_optional(connection).await?.map(|document| parse(&document)).transpose()
}

/// With its timeline. A former id finds it too.
pub async fn incident(connection: &mut SqliteConnection, id: &str) -> Result<Option<Incident>, Trouble> {
    let id: String = get(connection, "former_id", id).await?.unwrap_or_else(|| id.into());
    let Some(incident) = get::<Incident>(connection, Incident::KIND, &id).await? else { return Ok(None) };
    Ok(Some(Incident { timeline: Some(get(connection, "timeline", &id).await?.unwrap_or_default()), ..incident }))
}

pub async fn open_incidents(connection: &mut SqliteConnection) -> Result<Vec<Incident>, Trouble> {
    let open = sqlx::query_scalar::<_, Vec<u8>>(
        "SELECT CAST(key AS BLOB) FROM records INDEXED BY still_open WHERE kind = 'incident' AND is_open",
    );
    let mut incidents = Vec::new();
    for id in open.fetch_all(&mut *connection).await? {
        incidents.extend(incident(connection, &String::from_utf8_lossy(&id)).await?);
    }
    Ok(incidents)
}
