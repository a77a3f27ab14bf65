//! Takes samples over one connection, and decides which statements each poll needs.

mod batch;
mod counters;
mod inspector;
mod names;
mod overflow;
mod proof;
mod vxids;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::position::Xid;
use crate::base::text;
use crate::pg::{APPLICATION_NAME, Attempt, Failure, Target};
use crate::sample::activity::{self, Backend, Prepared, Process, Scope};
use crate::sample::evidence::Wants;
use crate::sample::replication::{Sender, Slot, Wal};
use crate::sample::{Clock, Gap, Poll, Reading, Sample, Status, Xids, subxact};
use batch::Runner;
use counters::CounterStatements;
use names::FactCache;
use proof::Prover;
use vxids::VxidCache;

pub use batch::Pace;
pub use inspector::Inspector;

/// Above this many rows, one pass over all backends is cheaper than a lookup for each.
const NARROW_ROWS: usize = 50;

pub struct Sampler {
    runner: Runner,
    user: String,
    facts: FactCache,
    vxids: VxidCache,
    prover: Prover,
    scope: Scope,
    /// The oldest running XID, if the last poll saw no transaction that has it.
    ownerless: Option<Xid>,
    counters_read: Option<Instant>,
    has_logical_slots: bool,
}

impl Sampler {
    pub async fn connect(target: &Target, pace: Pace, attempt: &Attempt) -> Result<Sampler, Failure> {
        let (mut runner, version) = Runner::connect(target, pace, attempt).await?;
        let mut facts = FactCache::new(version);
        runner.begin_poll(pace).await?;
        facts.refresh_if_due(&mut runner).await?;
        Ok(Sampler {
            runner,
            user: target.user.clone(),
            facts,
            vxids: VxidCache::default(),
            prover: Prover::default(),
            scope: Scope::All,
            ownerless: None,
            counters_read: None,
            has_logical_slots: true,
        })
    }

    /// After a failure the connection is of no further use.
    pub async fn sample(&mut self, pace: Pace, query_text: bool, wants: &Wants) -> Poll {
        self.runner.begin_poll(pace).await?;
        let facts = self.facts.get();
        let (clock, xids, vacuums) = (Clock::statement(), Xids::statement(), activity::vacuums_statement());
        let activity = Backend::statement(facts.version, self.scope, query_text);
        let subxids = subxact::subxids_statement(self.scope);
        let (prepared, slots) = (Prepared::statement(), Slot::statement(facts.version));
        let (senders, wal) = (Sender::statement(), Wal::statement());
        let counters = CounterStatements::new(&facts, self.has_logical_slots);

        // The proof needs XIDs before activity before prepared transactions. Lag needs the end of WAL last.
        let mut statements = vec![&clock, &xids, &activity, &vacuums, &prepared, &slots, &senders, &wal];
        statements.extend((facts.major() >= 16).then_some(&subxids));
        let counters_are_cheap = facts.major() >= 15;
        statements.extend(counters.all().filter(|_| counters_are_cheap));
        let answers = self.runner.run(&statements).await?;

        let clock = answers.essential(&clock, Clock::read).map_err(|failure| self.runner.failure(failure))?;
        let visible = self.privilege(clock);
        let xids = answers.one(&xids, Xids::read);
        // Slots and senders are still of use when the next XID is unknown. They then show no XIDs.
        let next = xids.as_ref().ok().map(|xids| xids.next);
        let prepared = xids.clone().and_then(|xids| answers.each(&prepared, |row| Prepared::read(row, xids.next)));
        let mut sample = Box::new(Sample {
            address: self.runner.address(),
            clock,
            facts,
            xids,
            backends: visible.clone().and_then(|()| answers.each(&activity, |row| Backend::read(row, next))),
            vacuums: answers.each(&vacuums, |row| row.get(0)),
            prepared,
            slots: answers.each(&slots, |row| Slot::read(row, next)),
            senders: answers.each(&senders, Sender::read),
            wal: answers.one(&wal, Wal::read),
            overflow: Err(Gap::new(Status::Failed, "")),
            counters: counters_are_cheap.then(|| counters.read(&answers)),
            evidence: Arc::default(),
        });
        let subxids = answers.each(&subxids, subxact::read_subxids).ok();
        drop(answers);
        self.tidy(&mut sample);

        sample.overflow = match visible {
            Ok(()) => overflow::judge(&sample, subxids, &mut self.prover, &mut self.runner).await?,
            Err(gap) => Err(gap),
        };
        // After the signals, so that it cannot use up their time. Then all backends are read once, in case one is in a
        // transaction that shows no start.
        if self.facts.refresh_if_due(&mut self.runner).await? {
            self.scope = Scope::All;
        }
        self.facts.learn_names(&mut self.runner, &sample).await?;
        sample.facts = self.facts.get();
        self.vxids.fill(&mut self.runner, &mut sample, &wants.vxids).await?;
        // The statistics collector of 13 and 14 writes a file for each request, and can hang.
        if !counters_are_cheap && pace.is_due(self.counters_read, 5, Duration::from_secs(5)) {
            self.counters_read = Some(Instant::now());
            let answers = self.runner.run(&counters.all().collect::<Vec<_>>()).await?;
            sample.counters = Some(counters.read(&answers));
        }
        Ok(sample)
    }

    fn privilege(&self, clock: Clock) -> Reading<()> {
        if clock.sees_all {
            return Ok(());
        }
        let role = text::printable(text::sql_identifier(&self.user).as_bytes());
        let reason =
            format!("the role cannot see other sessions; run GRANT pg_monitor TO {role}; (it must have INHERIT)");
        Err(Gap::new(Status::Denied, reason))
    }

    /// Drops other exporters' polls from the sample, and notes what the next poll should ask for.
    fn tidy(&mut self, sample: &mut Sample) {
        self.has_logical_slots = sample.slots.iter().flatten().any(|slot| slot.database.is_some());
        let oldest =
            sample.xids.as_ref().ok().filter(|xids| xids.oldest_running < xids.next).map(|xids| xids.oldest_running);
        let ownerless =
            oldest.filter(|oldest| sample.writers().is_ok_and(|all| all.iter().all(|writer| writer.xid != *oldest)));
        // Once, its transaction has merely ended between two statements.
        let missed = std::mem::replace(&mut self.ownerless, ownerless) == ownerless
            && ownerless.is_some()
            && sample.is_primary();
        let now = sample.clock.now;
        let Ok(backends) = &mut sample.backends else { return };
        let hidden = |backend: &Backend| {
            let holds = backend.xid.or(backend.xmin).is_some();
            backend.process == Process::Other && (backend.state == "disabled" || holds && backend.xact_start.is_none())
        };
        let wide = missed || backends.len() > NARROW_ROWS || backends.iter().any(hidden);
        self.scope = if wide { Scope::All } else { Scope::Narrow };
        backends.retain(|backend| {
            let brief = backend.xact_start.is_some_and(|start| now.duration_since(start).as_secs() < 1);
            !(backend.application == APPLICATION_NAME && backend.xid.is_none() && brief)
        });
    }
}
