//! What users are told, and its life from start to end. No rule lives here.

mod culprit;
mod episode;
mod finding;
mod impact;
mod incident;
mod incidents;
mod ledger;
mod offenders;
mod overflows;
mod preflight;
mod timeline;

pub use culprit::Culprit;
pub use episode::{Change, Episode};
pub use finding::{Condition, Confidence, Finding, Judgement, Report, Severity, Standing, Unjudged};
pub use impact::Impact;
pub use incident::Incident;
pub use incidents::{Incidents, Presence};
pub use ledger::Ledger;
pub use offenders::{Charge, Offence, OffenderCounters, Origin};
pub use overflows::OverflowState;
pub use preflight::{Outlook, Preflight};
pub use timeline::{Point, Timeline};

pub use crate::config::Kind;
