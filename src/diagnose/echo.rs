//! One root gives one page: a finding that turns critical after another with the same root is marked as its echo.

use std::time::Duration;

use super::Scene;
use super::cause::Tracer;
use crate::findings::{Culprit, Judgement, Kind, Report, Severity, Standing};
use crate::sample::slru::SUBTRANSACTION;

/// A critical finding that is no echo.
struct Page<'a> {
    identity: (Kind, &'a str, &'a str),
    roots: Vec<Culprit>,
}

/// The example for Alertmanager already makes one page of the findings that share this.
fn group<'a>((kind, node, subject): (Kind, &'a str, &'a str)) -> (Kind, &'a str, &'a str) {
    match kind {
        Kind::StandbyBlocked | Kind::SubxactOverflow => (Kind::SubxactOverflow, "", ""),
        Kind::SlruContention if subject == SUBTRANSACTION => (Kind::SubxactOverflow, "", ""),
        Kind::WalsenderStuck | Kind::SlotAtRisk => (Kind::WalsenderStuck, node, subject),
        _ => (kind, "", ""),
    }
}

fn roots(culprits: &[Culprit]) -> Vec<Culprit> {
    culprits.iter().filter(|culprit| culprit.certain).cloned().collect()
}

pub fn mark(scene: &Scene<'_>, judgements: &mut [(Kind, Judgement)]) {
    let mut critical = Vec::new();
    for (kind, judgement) in judgements {
        for condition in judgement.iter_mut().flatten() {
            if let Standing::Reported(report) = &mut condition.standing
                && report.severity == Severity::Critical
            {
                critical.push(((*kind, scene.node.name(), condition.subject.as_str()), report));
            }
        }
    }
    if critical.is_empty() {
        return;
    }
    let paging = scene.findings().filter(|(_, finding)| finding.severity == Severity::Critical && !finding.echo);
    let mut pages: Vec<_> = paging
        .map(|(node, finding)| Page {
            identity: (finding.kind, node.name(), &finding.subject),
            roots: roots(&finding.culprits),
        })
        .collect();
    for (identity @ (kind, _, subject), report) in critical {
        // What has paged stays a page.
        if pages.iter().any(|page| page.identity == identity) {
            continue;
        }
        let own = roots(&report.culprits);
        let was_echo = scene.own_finding(kind, subject).is_some_and(|finding| finding.echo);
        let others = || pages.iter().filter(|page| group(page.identity) != group(identity));
        let has_paged = |root: &Culprit| others().any(|page| page.roots.iter().any(|theirs| theirs.is_same(root)));
        // A root can be out of sight for a poll, as just after it has ended.
        let shares_its_roots =
            if own.is_empty() { was_echo && others().next().is_some() } else { own.iter().all(has_paged) };
        // That finding already says that the standby has no upstream.
        let is_blocked = kind == Kind::StandbyDetached
            && pages.iter().any(|page| page.identity == (Kind::StandbyBlocked, identity.1, ""));
        report.echo = shares_its_roots || is_blocked || is_the_subscribers(scene, kind, subject, report);
        if !report.echo && !report.premature {
            pages.push(Page { identity, roots: own });
        }
    }
}

/// A stuck subscription and its sender share their thresholds, and the subscriber has the better view.
fn is_the_subscribers(scene: &Scene<'_>, kind: Kind, subject: &str, report: &Report) -> bool {
    let Some(at @ (_, sample)) = scene.node.sampled().filter(|_| kind == Kind::WalsenderStuck) else { return false };
    let Some(slot) = sample.slots.iter().flatten().find(|slot| slot.name == subject) else { return false };
    let leads_there = report.culprits.iter().any(|culprit| culprit.is_link);
    leads_there && Tracer::new(scene, Duration::ZERO).sole_subscriber(at, slot).is_some_and(|only| only.has_finding)
}
