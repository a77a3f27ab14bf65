//! `small_subtransaction_cache`.

use std::time::{Duration, Instant};

use super::nodes::Server;
use super::report::{Audit, Kind, Risk};
use super::session::Session;
use crate::base::text;
use crate::diagnose::say;
use crate::findings::Severity;
use crate::signals::slru::subtrans_cache_xids;

const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
/// A cache is small if it holds the XIDs of less than this. The advice aims at five times as much.
const ENOUGH_SECONDS: f64 = 60.0;
/// `subtransaction_buffers` is a multiple of 16, up to this.
const MOST_BUFFERS: u64 = 131_072;

/// One reading of a server's counters.
pub struct Counter {
    at: Instant,
    next_xid: u64,
    /// Whether the subtransaction cache has ever had to read a page back.
    has_missed: bool,
}

impl Counter {
    pub async fn read(session: &mut Session) -> Result<Counter, String> {
        let sql = "SELECT pg_snapshot_xmax(pg_current_snapshot()), \
                   EXISTS (SELECT FROM pg_stat_get_slru() WHERE name IN ('Subtrans', 'subtransaction') AND blks_read > 0)";
        session
            .one(sql, |row| Ok(Counter { at: Instant::now(), next_xid: row.get(0)?, has_missed: row.flag(1)? }))
            .await
    }
}

struct Rate {
    per_second: f64,
    over: Duration,
}

/// Standbys replay their primary's XIDs, each into a cache of its own size. `overflows` says that code which can
/// overflow was found.
pub async fn audit(family: &[Server], overflows: bool, audit: &mut Audit) {
    let Some(first) = family.first() else { return };
    match rate(first).await {
        Ok(rate) => family.iter().for_each(|server| judge(server, &rate, overflows, audit)),
        Err(reason) => audit.cannot_read(&first.place, "the XID rate", &reason),
    }
}

/// The higher of the rates during the audit and since the last checkpoint began.
async fn rate(server: &Server) -> Result<Rate, String> {
    let before = server.counter.as_ref().map_err(String::clone)?;
    tokio::time::sleep(SHORTEST_WINDOW.saturating_sub(before.at.elapsed())).await;
    let mut session = server.connect().await.map_err(|failure| failure.message)?;
    let started = session.one("SELECT pg_postmaster_start_time() AT TIME ZONE 'UTC'", |row| row.text(0)).await;
    let (after, checkpoint) = (Counter::read(&mut session).await, last_checkpoint(&mut session).await);
    session.close().await;
    if started? != server.started {
        return Err("the server has restarted, or another has answered".into());
    }
    let after = after?;
    let since = |xid: u64, over: Duration| Rate {
        per_second: after.next_xid.saturating_sub(xid) as f64 / over.as_secs_f64(),
        over,
    };
    let now = since(before.next_xid, after.at - before.at);
    let lately = checkpoint.filter(|(_, age)| age.as_secs_f64() >= ENOUGH_SECONDS).map(|(xid, age)| since(xid, age));
    Ok(lately.filter(|lately| lately.per_second > now.per_second).unwrap_or(now))
}

/// Its next XID and its age. Some providers do not let it be read.
async fn last_checkpoint(session: &mut Session) -> Option<(u64, Duration)> {
    let may_read =
        session.one("SELECT has_function_privilege('pg_control_checkpoint()', 'EXECUTE')", |row| row.flag(0));
    may_read.await.ok()?.then_some(())?;
    let sql = "SELECT split_part(next_xid, ':', 1)::numeric * 4294967296 + split_part(next_xid, ':', 2)::numeric, \
               date_part('epoch', now() - checkpoint_time) FROM pg_control_checkpoint()";
    let (xid, age) = session.one(sql, |row| Ok((row.get(0)?, row.get(1)?))).await.ok()?;
    Some((xid, Duration::try_from_secs_f64(age).ok()?))
}

fn judge(server: &Server, rate: &Rate, overflows: bool, audit: &mut Audit) {
    let Some(xids) = subtrans_cache_xids(&server.facts).filter(|xids| *xids > 0) else {
        return audit.cannot_read(&server.place, "the subtransaction cache's size", "the server does not show it");
    };
    let seconds = xids as f64 / rate.per_second;
    if seconds >= ENOUGH_SECONDS {
        return;
    }
    let summary = format!(
        "The subtransaction cache holds {} XIDs, which last {} at the {} a second seen over {}. While snapshots \
         overflow, a writer older than that can make sessions queue for the cache.",
        text::count(xids),
        if seconds < 1.0 { "under a second".into() } else { text::seconds(seconds) },
        text::count(rate.per_second as u64),
        text::duration(rate.over),
    );
    let risk =
        |object, advice| Risk::new(&server.place, Kind::SmallSubtransactionCache, object, summary.clone(), advice);
    let has_missed = server.counter.as_ref().is_ok_and(|counter| counter.has_missed);
    if let Some(buffers) = server.facts.number("subtransaction_buffers") {
        let wanted = (buffers as f64 * 5.0 * ENOUGH_SECONDS / seconds).min(MOST_BUFFERS as f64) as u64;
        let wanted = wanted.next_multiple_of(16);
        let advice = say(format!(
            "If that rate is usual, raise the cache on {} (this needs a superuser). It takes {} of shared memory from \
             the next restart, which can wait for a planned one.",
            server.place.node,
            text::bytes(wanted * (4 * xids / buffers)),
        ));
        let statement = format!("ALTER SYSTEM SET subtransaction_buffers = {wanted};");
        audit.risks.push(risk("subtransaction_buffers", advice.run(&statement)));
    } else if overflows || has_missed {
        let advice = say("Keep transactions within 64 subtransactions, and those that write short.")
            .say("The size is fixed up to PostgreSQL 16. From 17, subtransaction_buffers sets it.");
        audit.risks.push(Risk { severity: Severity::Info, ..risk("pg_subtrans", advice) });
    } else {
        audit.note(&server.place, format!("{summary} No cause of overflow was found, and the cache has never missed."));
    }
}
