//! The latest records, in memory and bounded. They are also the backlog of what the file lacks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Entry, Query, Record};
use crate::base::limits::{EPISODES, INCIDENTS, OFFENDER_TOTALS, OFFENDERS_PER_HOUR};
use crate::wire::{Episode, Incident, Offender};

/// A day, and the hour that has begun.
const OFFENDERS_KEPT: SignedDuration = SignedDuration::from_hours(25);

/// Records of one kind, by key.
pub struct Shelf<T> {
    records: BTreeMap<String, Kept<T>>,
    /// Those that had to go before they were saved.
    dropped: u64,
}

struct Kept<T> {
    record: Arc<T>,
    is_saved: bool,
}

/// Records with their keys. One that has changed since is no longer the same `Arc`.
pub type Unsaved<T> = Vec<(String, Arc<T>)>;

impl<T> Default for Shelf<T> {
    fn default() -> Shelf<T> {
        Shelf { records: BTreeMap::new(), dropped: 0 }
    }
}

impl<T: Record> Shelf<T> {
    fn put(&mut self, key: String, record: T) {
        self.records.insert(key, Kept { record: Arc::new(record), is_saved: false });
    }

    /// Keeps `most` ended records of the rank of the one with this key. The cluster that has the most gives up its oldest,
    /// so that a flood in one cannot take the history of another.
    fn bound(&mut self, key: &str, most: usize) {
        let Some(rank) = self.get(key).map(|record| record.header().rank).filter(|_| self.records.len() > most) else {
            return;
        };
        let headers = self.records.iter().map(|(key, kept)| (key, kept.record.header()));
        let peers: Vec<_> = headers.filter(|(_, header)| header.rank == rank && !header.is_open).collect();
        let mut counts = HashMap::<_, usize>::new();
        peers.iter().for_each(|(_, header)| *counts.entry(header.cluster).or_default() += 1);
        let loser =
            peers.iter().min_by_key(|(_, header)| (std::cmp::Reverse(counts[header.cluster]), header.last_seen));
        if let Some(key) = loser.filter(|_| peers.len() > most).map(|(key, _)| (*key).clone()) {
            self.drop_record(&key);
        }
    }

    fn drop_record(&mut self, key: &str) {
        self.dropped += u64::from(self.records.remove(key).is_some_and(|kept| !kept.is_saved));
    }

    pub fn get(&self, key: &str) -> Option<&T> {
        self.records.get(key).map(|kept| &*kept.record)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.records.values().map(|kept| &*kept.record)
    }

    pub fn select(&self, query: &Query) -> Vec<(String, T)> {
        let matching = self.records.iter().filter(|(_, kept)| query.matches(kept.record.header()));
        matching.map(|(key, kept)| (key.clone(), kept.record.listed())).collect()
    }

    fn unsaved(&self) -> Unsaved<T> {
        self.records
            .iter()
            .filter(|(_, kept)| !kept.is_saved)
            .map(|(key, kept)| (key.clone(), kept.record.clone()))
            .collect()
    }

    fn mark_saved(&mut self, saved: &Unsaved<T>) {
        for (key, record) in saved {
            self.records.get_mut(key).into_iter().for_each(|kept| kept.is_saved |= Arc::ptr_eq(&kept.record, record));
        }
    }

    fn mark_all_unsaved(&mut self) {
        self.records.values_mut().for_each(|kept| kept.is_saved = false);
    }
}

#[derive(Default)]
pub struct Backlog {
    pub episodes: Unsaved<Episode>,
    pub provisional: Unsaved<Episode>,
    pub incidents: Unsaved<Incident>,
    pub offenders: Unsaved<Offender>,
}

#[derive(Default)]
pub struct Recent {
    pub episodes: Shelf<Episode>,
    pub incidents: Shelf<Incident>,
    /// Each total is of one hour and one process, so to write it again never counts anything twice.
    pub offenders: Shelf<Offender>,
    provisional: Shelf<Episode>,
    /// When this process first charged anyone in the present hour.
    hour_began: Timestamp,
    /// In that hour, for each cluster and kind: the weight of the origin in each place.
    places: HashMap<(String, String), Vec<f64>>,
}

impl Recent {
    pub fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Episode(episode) => {
                let key = episode.key();
                self.provisional.records.remove(&key);
                self.episodes.put(key.clone(), *episode);
                self.episodes.bound(&key, EPISODES);
            }
            Entry::Provisional(episode) => self.provisional.put(episode.key(), *episode),
            Entry::Incident(incident) => {
                let id = incident.id.clone();
                incident.former_ids.iter().for_each(|former| drop(self.incidents.records.remove(former)));
                self.incidents.put(id.clone(), *incident);
                self.incidents.bound(&id, INCIDENTS);
            }
            Entry::Charge(charge) => self.charge(*charge),
        }
    }

    /// An hour has a place for `other`, and a few for origins. A new origin takes the lightest place together with its
    /// weight, and the time that was counted there goes to `other`. So names that never repeat only replace each other.
    fn charge(&mut self, charge: Offender) {
        let hour = |time: Timestamp| time.as_second().div_euclid(3_600);
        if hour(charge.last_seen) != hour(self.hour_began) {
            self.hour_began = charge.last_seen;
            self.places.clear();
        }
        let (began, kind) = (self.hour_began.as_microsecond(), charge.kind.to_string());
        let key = |place: &dyn std::fmt::Display| format!("{began}/{kind}/{place}/{}", charge.cluster);
        if charge.is_other() {
            return self.add_to_total(key(&if charge.certain { "other" } else { "unjudged" }), &charge);
        }
        let weights = self.places.entry((charge.cluster.clone(), kind.clone())).or_default();
        let is_its =
            |place: &usize| self.offenders.get(&key(place)).is_some_and(|total| total.identity() == charge.identity());
        let (own, count) = ((0..weights.len()).find(is_its), weights.len());
        let place = own.unwrap_or_else(|| match (0..count).min_by(|a, b| weights[*a].total_cmp(&weights[*b])) {
            Some(lightest) if count >= OFFENDERS_PER_HOUR => lightest,
            _ => {
                weights.push(0.0);
                count
            }
        });
        weights[place] += charge.seconds;
        let replaced = if own.is_none() { self.offenders.records.remove(&key(&place)) } else { None };
        // A suspect's time is under `other` already.
        if let Some(replaced) = replaced.filter(|replaced| replaced.record.certain) {
            self.add_to_total(key(&"other"), &replaced.record.as_other());
        }
        self.add_to_total(key(&place), &charge);
    }

    fn add_to_total(&mut self, key: String, charge: &Offender) {
        match self.offenders.records.get_mut(&key) {
            Some(kept) => {
                Arc::make_mut(&mut kept.record).add(charge);
                kept.is_saved = false;
            }
            None => self.offenders.put(key, charge.clone()),
        }
        // Keys begin with their hour, so the first is the oldest.
        while let Some((oldest, kept)) = self.offenders.records.first_key_value()
            && (self.offenders.records.len() > OFFENDER_TOTALS
                || self.hour_began.duration_since(kept.record.last_seen) > OFFENDERS_KEPT)
        {
            // A total that begins anew must not be written over the one that has gone.
            if kept.record.last_seen >= self.hour_began {
                self.hour_began = charge.last_seen;
                self.places.clear();
            }
            self.offenders.drop_record(&oldest.clone());
        }
    }

    pub fn backlog(&self) -> Backlog {
        Backlog {
            episodes: self.episodes.unsaved(),
            provisional: self.provisional.unsaved(),
            incidents: self.incidents.unsaved(),
            offenders: self.offenders.unsaved(),
        }
    }

    pub fn mark_saved(&mut self, backlog: &Backlog) {
        self.episodes.mark_saved(&backlog.episodes);
        self.incidents.mark_saved(&backlog.incidents);
        self.offenders.mark_saved(&backlog.offenders);
        self.provisional.mark_saved(&backlog.provisional);
        self.provisional.records.retain(|_, kept| !kept.is_saved);
    }

    /// For a new file.
    pub fn mark_all_unsaved(&mut self) {
        self.episodes.mark_all_unsaved();
        self.incidents.mark_all_unsaved();
        self.offenders.mark_all_unsaved();
    }

    pub fn dropped(&self) -> u64 {
        self.episodes.dropped + self.incidents.dropped + self.offenders.dropped
    }
}
