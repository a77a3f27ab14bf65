//! The phrases about incidents and offenders that the pages and the report share.

use super::wording::{tags, title};
use crate::base::text;
use crate::findings::Offence;
use crate::wire::{CodePath, Episode, Impact, Incident, Offender};

/// To a tenth below ten, and else whole.
pub fn figure(value: f32) -> String {
    if value < 9.95 { format!("{value:.1}").trim_end_matches(".0").into() } else { text::count(value.round() as u64) }
}

/// With a tenth of a second, where that matters.
pub fn seconds(seconds: f64) -> String {
    if seconds < 9.95 { format!("{}s", figure(seconds.max(0.1) as f32)) } else { text::seconds(seconds) }
}

impl Episode {
    pub fn title(&self) -> String {
        title(&self.kind, &self.subject, &self.node)
    }
}

impl Incident {
    pub fn duration(&self) -> String {
        text::seconds(self.last_seen.duration_since(self.start).as_secs_f64())
    }

    /// When it began, and how it ended.
    pub fn period(&self) -> String {
        let (start, duration, last_seen) = (text::time(self.start), self.duration(), text::time(self.last_seen));
        match self.end {
            None => format!("Began {start}, and was still open after {duration}."),
            Some(_) if self.interrupted => format!(
                "Began {start}, and lasted at least {duration}. It was last seen at {last_seen}, when the exporter stopped watching, so its true end is not known."
            ),
            Some(_) => format!("Began {start}, and lasted {duration}."),
        }
    }
}

impl Impact {
    /// What it is known to have cost.
    pub fn harm(&self) -> Vec<String> {
        let rates =
            self.transactions_per_second_before.zip(self.transactions_per_second_during).filter(|_| self.slowdown);
        let fell = |(before, during): (f32, f32)| {
            let node = self.node.as_deref().unwrap_or_default();
            let fell_to = |rate| {
                format!("Throughput on {node} fell from {} to {} transactions a second", figure(before), figure(rate))
            };
            match self.transactions_per_second_lowest.filter(|lowest| *lowest < 0.8 * during) {
                Some(lowest) => format!("{} at its worst, and averaged {}.", fell_to(lowest), figure(during)),
                None => format!("{}.", fell_to(during)),
            }
        };
        let waiting = self.most_sessions_waiting.filter(|count| *count > 0);
        let sentences = [
            rates.map(fell),
            waiting.map(|count| format!("Up to {} waited.", text::counted(count.into(), "session"))),
            self.dead_rows
                .filter(|rows| *rows > 0)
                .map(|rows| format!("Vacuum had to leave about {}.", text::counted(rows, "dead row"))),
        ];
        sentences.into_iter().flatten().collect()
    }

    /// Every figure with its name, known or not.
    pub fn figures(&self) -> [(&'static str, String); 4] {
        let known = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
        let change = |before: Option<f32>, during: Option<f32>| {
            format!("{} before, {} during", known(before.map(figure)), known(during.map(figure)))
        };
        [
            ("Transactions a second", change(self.transactions_per_second_before, self.transactions_per_second_during)),
            ("Active sessions", change(self.active_sessions_before, self.active_sessions_during)),
            ("Most sessions waiting", known(self.most_sessions_waiting.map(|count| text::count(count.into())))),
            (
                "Dead rows held back",
                known(
                    self.dead_rows
                        .map(|rows| if rows > 0 { format!("about {}", text::count(rows)) } else { "0".into() }),
                ),
            ),
        ]
    }

    /// How to read the figures.
    pub fn verdict(&self) -> &'static str {
        match self.transactions_per_second_before.zip(self.transactions_per_second_during) {
            _ if self.unrelated => {
                "Any change in throughput is not put down to this incident: nothing shows that it slowed a query, or another made sessions wait."
            }
            _ if self.slowdown => "A slowdown came with it: sessions piled up, and less got done.",
            Some((before, during)) if before >= 1.0 && during <= 0.8 * before => {
                "Less got done, but sessions did not pile up, so there may only have been less to do."
            }
            Some((before, _)) if before < 1.0 => "There was hardly any throughput before it.",
            Some(_) => "On average, throughput held.",
            None => "Too little was measured to compare throughput.",
        }
    }
}

impl Offender {
    /// As in `application "batch", user "app", database "shop"`.
    pub fn origin(&self) -> String {
        let quoted = |key: &str, name: &str| (!name.is_empty()).then(|| format!("{key} \"{name}\""));
        let application = match quoted("application", &self.application) {
            _ if self.is_other() => "others, and those that could not be told".into(),
            Some(_) if self.user.is_empty() => self.application.clone(),
            application => application.unwrap_or_else(|| "no application name".into()),
        };
        let parts = [Some(application), quoted("user", &self.user), quoted("database", &self.database)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    pub fn harm(&self) -> String {
        let words = |offence| match offence {
            Offence::Overflow => "Overflowed",
            Offence::NearOverflow => "Came near overflow",
            Offence::Horizon => "Pinned the horizon",
            Offence::Lock => "Held up a lock queue",
        };
        self.kind.known().map_or_else(|| self.kind.to_string(), |offence| words(offence).into())
    }

    pub fn time(&self) -> String {
        seconds(self.seconds)
    }

    /// Where it was seen, from where, and what it ran.
    pub fn whereabouts(&self) -> String {
        let listed =
            |heading: &str, items: Vec<String>| (!items.is_empty()).then(|| format!("{heading} {}.", items.join(", ")));
        let sentences = [
            Some(format!("Last seen {}.", text::time(self.last_seen))),
            listed("On", self.nodes.clone()),
            listed("From", self.clients.iter().map(ToString::to_string).collect()),
            listed("Query ids:", self.query_ids.clone()),
        ];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

impl CodePath {
    /// As in `Seen for 4s. The savepoint's name suggests Django. Tags: view=cart.`
    pub fn caption(&self) -> String {
        let framework =
            self.framework.as_ref().map(|name| format!(" The savepoint's name suggests {name}.")).unwrap_or_default();
        format!("Seen for {}.{framework}{}", seconds(self.seconds), tags(&self.tags))
    }
}
