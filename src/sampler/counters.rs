//! The statements that read cumulative statistics, which go together because 13 and 14 can hang on any of them.

use super::batch::Answers;
use crate::sample::counters::{self, Counters};
use crate::sample::facts::Facts;
use crate::sample::{Gap, Statement, Status, slru};

pub struct CounterStatements {
    slrus: Statement,
    changed_rows: Statement,
    spills: Option<Statement>,
}

impl CounterStatements {
    pub fn new(facts: &Facts, has_logical_slots: bool) -> CounterStatements {
        CounterStatements {
            slrus: slru::statement(),
            changed_rows: counters::changed_rows_statement(facts.databases.keys().copied()),
            spills: (facts.major() >= 14 && has_logical_slots).then(counters::spills_statement),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Statement> {
        [&self.slrus, &self.changed_rows].into_iter().chain(&self.spills)
    }

    pub fn read(&self, answers: &Answers) -> Counters {
        let changed_rows = answers.each(&self.changed_rows, counters::read_changed_rows);
        let unlisted = || Gap::new(Status::Failed, "the databases could not be listed");
        let spills = self.spills.as_ref().and_then(|spills| answers.each(spills, counters::read_spill).ok());
        Counters {
            slrus: answers.each(&self.slrus, slru::read),
            changed_rows: changed_rows.and_then(|rows| if rows.is_empty() { Err(unlisted()) } else { Ok(rows) }),
            spills: spills.unwrap_or_default(),
        }
    }
}
