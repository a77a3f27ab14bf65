//! Whether a standby follows its primary at all, by streaming or from an archive.

use std::time::Duration;

use crate::base::position::Lsn;
use crate::sample::Sample;
use crate::signals::Input;

#[derive(Clone, Copy, Debug)]
pub struct Detached {
    pub lasted: Duration,
    /// It has been seen open or streaming. One that has not may be restoring a backup, which we cannot see.
    pub has_worked: bool,
}

#[derive(Debug, Default)]
pub struct Detachment {
    /// Since it last showed any life: its own positions then, its primary's, and the time watched with WAL to fetch.
    still: Option<(Option<(Lsn, Lsn)>, Lsn, Option<Duration>)>,
    was_streaming: bool,
    has_worked: bool,
}

impl Detachment {
    /// `streaming` is unknown for a node that is no standby, or that could not be asked.
    pub fn observe(&mut self, input: &Input<'_>, streaming: Option<bool>, elapsed: Duration) -> Option<Detached> {
        let sample = input.sample.as_ref().ok().copied();
        if sample.is_some_and(Sample::is_primary) {
            *self = Detachment::default();
        }
        let (streaming, (_, primary)) = streaming.zip(input.peers.primary.as_ref())?;
        // A receiver that is refused its WAL reads as streaming for a moment at each try.
        let streams = std::mem::replace(&mut self.was_streaming, streaming) && streaming;
        self.has_worked |= streams || sample.is_some();
        let own = sample.and_then(|sample| sample.wal.as_ref().ok()).map(|wal| (wal.physical, wal.logical));
        let is_delayed =
            sample.and_then(Sample::startup).is_some_and(|startup| startup.wait_event == "RecoveryApplyDelay");
        self.still.take_if(|(before, ..)| {
            streams || is_delayed || own.zip(*before).is_some_and(|(now, before)| now != before)
        });
        let (before, primary_then, lasted) = self.still.get_or_insert((own, *primary, None));
        *before = own.or(*before);
        // An archive gets a segment only once that is full, and a moment later.
        let archives = sample.filter(|sample| sample.facts.setting("restore_command").is_some());
        let slack =
            archives.and_then(|sample| sample.facts.number("wal_segment_size")).map_or(0, |segment| 2 * segment);
        let behind = primary.since(*primary_then).max(own.map_or(0, |(received, _)| primary.since(received)));
        *lasted = (behind > slack && !streams && !is_delayed)
            .then(|| lasted.map_or(Duration::ZERO, |lasted| lasted + elapsed));
        lasted.map(|lasted| Detached { lasted, has_worked: self.has_worked })
    }
}
