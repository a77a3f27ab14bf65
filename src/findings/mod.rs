//! What users are told, and its life from start to end. No rule lives here.

mod culprit;
mod episode;
mod finding;
mod ledger;
mod overflows;
mod preflight;

pub use culprit::Culprit;
pub use episode::{Change, Episode};
pub use finding::{Condition, Confidence, Finding, Judgement, Report, Severity, Standing, Unjudged};
pub use ledger::Ledger;
pub use overflows::OverflowState;
pub use preflight::{Outlook, Preflight};

pub use crate::config::Kind;
