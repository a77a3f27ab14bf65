//! Inspects other databases, over one short-lived connection at a time, beside the polls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::batch::{Pace, Runner};
use super::budget::{Budget, Costly};
use crate::pg::Target;
use crate::sample::evidence::{Answer, Evidence, Inspection, Topic};
use crate::sample::facts::Facts;

const HOUR: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub struct Inspector {
    evidence: Arc<Evidence>,
    /// When each inspection was last begun, and how often in a row it has failed.
    attempts: HashMap<Inspection, (Instant, u32)>,
    began: Option<Instant>,
    running: Option<(Inspection, AbortOnDropHandle<Result<Answer, String>>)>,
}

impl Inspector {
    /// Collects a finished inspection, begins one that is due, and returns what is known of those wanted.
    pub fn advance(
        &mut self,
        wanted: &[Inspection],
        target: &Target,
        facts: &Facts,
        pace: Pace,
        budget: &Budget,
    ) -> Arc<Evidence> {
        if let Some((inspection, task)) = &mut self.running
            && let Some(Ok(outcome)) = task.now_or_never()
        {
            let inspection = *inspection;
            self.running = None;
            let failures = self.attempts.get_mut(&inspection).map(|(_, failures)| failures);
            match outcome {
                Ok(answer) => {
                    failures.into_iter().for_each(|failures| *failures = 0);
                    Arc::make_mut(&mut self.evidence).insert(inspection, answer);
                }
                Err(reason) => {
                    failures.into_iter().for_each(|failures| *failures += 1);
                    tracing::warn!(
                        database = facts.database(inspection.database),
                        reason,
                        "cannot look into a database"
                    );
                }
            }
        }
        self.attempts.retain(|inspection, (began, _)| wanted.contains(inspection) || began.elapsed() < HOUR);
        if self.evidence.keys().any(|inspection| !self.attempts.contains_key(inspection)) {
            Arc::make_mut(&mut self.evidence).retain(|inspection, _| self.attempts.contains_key(inspection));
        }
        if self.running.is_none()
            && pace.is_due(self.began, 10, HOUR)
            && budget.allows(Costly::Inspection, Instant::now())
        {
            let due = wanted.iter().filter(|inspection| self.is_due(inspection, pace));
            if let Some((inspection, name)) =
                due.filter_map(|inspection| Some((*inspection, facts.databases.get(&inspection.database)?))).next()
            {
                let mut target = target.clone();
                target.database = name.to_vec();
                self.began = Some(Instant::now());
                self.attempts.entry(inspection).or_insert((Instant::now(), 0)).0 = Instant::now();
                self.running = Some((
                    inspection,
                    AbortOnDropHandle::new(tokio::spawn(inspect(inspection.topic, target, pace, budget.clone()))),
                ));
            }
        }
        self.evidence.clone()
    }

    fn is_due(&self, inspection: &Inspection, pace: Pace) -> bool {
        self.attempts.get(inspection).is_none_or(|&(began, failures)| match inspection.topic {
            Topic::Size if failures == 0 => began.elapsed() >= HOUR,
            _ => pace.is_due(Some(began), 60 << failures.min(6), HOUR),
        })
    }
}

/// Has no deadline of its own: an abandoned login would stay queued on the server, and no poll waits for this.
async fn inspect(topic: Topic, target: Target, pace: Pace, budget: Budget) -> Result<Answer, String> {
    let asked = Some(Instant::now());
    let (mut runner, _) =
        Runner::connect(&target, pace, &pace.attempt(), budget).await.map_err(|failure| failure.message)?;
    let statement = topic.statement();
    let answers = runner.run_costly(Costly::Inspection, &[&statement]).await.map_err(|failure| failure.message)?;
    let answers = answers.ok_or("the login left no time for it")?;
    answers.all(&statement, |rows| Ok(Answer { asked, ..topic.read(rows)? })).map_err(|gap| gap.reason.to_string())
}
