//! Joining each `sent!` to its `transfer!`.
//!
//! A key that is not unique on both sides stays unjoined: pairing by order would go wrong as soon as one
//! ring wraps.

use steptrace_decode::{Event, EventKind, Point, Process, Run, Selection, Sink, Span, Status};

use super::join_keys::{ANY_SESSION, session_key, transfer_key};
use super::repeats::{Occurrences, Repeats};
use crate::Note;

/// One side of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    key: u64,
    session: u32,
    step_id: u64,
    /// Its place in `Run::processes`.
    pub process: u32,
    /// When it was sent, or when the receiver began to wait.
    pub start_ns: u64,
    /// When it was sent, or when the receiver had it.
    pub end_ns: u64,
    /// Which occurrence of its step it is in, or 0.
    step_serial: u64,
    is_send: bool,
    has_id: bool,
    /// False for a receiver that was still waiting, or whose end is lost. Its `end_ns` is then no arrival.
    pub is_complete: bool,
}

/// A transfer of which both sides are known.
#[derive(Clone, Copy, Debug)]
pub struct Link<'a> {
    /// Its place in [`Links::iter`].
    pub index: usize,
    pub send: &'a Side,
    pub receive: &'a Side,
}

impl Link<'_> {
    /// For how long the receiver waited before anything was sent.
    pub fn wait_ns(&self) -> u64 {
        self.send.start_ns.clamp(self.receive.start_ns, self.receive.end_ns) - self.receive.start_ns
    }

    /// The rest of the receiver's time.
    pub fn wire_ns(&self) -> u64 {
        self.receive.end_ns - self.receive.start_ns - self.wait_ns()
    }

    /// Whether it seems to have arrived before it was sent, which means that the clocks disagree.
    pub fn is_backwards(&self) -> bool {
        self.receive.is_complete && self.receive.end_ns < self.send.start_ns
    }
}

/// How many sides have no link, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unjoined {
    /// Sends with no receive.
    pub sends: u64,
    /// Receives with no send.
    pub receives: u64,
    /// Sides whose key is not unique, or whose step's id repeats.
    pub ambiguous: u64,
}

/// Gathers the sides. It must see the whole run, since a filter would hide that a key repeats.
#[derive(Default)]
pub struct Joiner {
    sides: Vec<Side>,
    steps: Occurrences,
}

impl Joiner {
    #[inline(never)]
    fn add(&mut self, event: &Event<'_>, start_ns: u64, end_ns: u64, is_complete: bool) {
        let process = event.process().index() as u32;
        let session = session_key(event);
        let step_serial = event.step().and_then(|step| step.serial).unwrap_or(0);
        self.steps.see(event);
        if let Some(transfer) = event.transfer() {
            self.sides.push(Side {
                key: transfer_key(event, &transfer),
                session,
                step_id: event.step_id().unwrap_or(0),
                process,
                start_ns,
                end_ns,
                step_serial,
                is_send: event.kind() == EventKind::Sent,
                has_id: transfer.id.is_some(),
                is_complete,
            });
        }
    }

    pub fn join(self, run: &Run) -> Links {
        let (mut sides, repeated) = (self.sides, Repeats::among([self.steps]));
        let is_guess = |send: &Side, receive: &Side| {
            let repeats = |side: &Side| {
                (side.step_serial != 0 || side.session == ANY_SESSION)
                    && repeated.contains(side.process, side.step_id, side.session)
            };
            let is_whole = |side: &Side| !run.processes()[side.process as usize].lost_events_during(0, u64::MAX);
            let same_occurrence = (send.process, send.step_serial) == (receive.process, receive.step_serial);
            // An id settles it, unless its other uses may have been overwritten.
            (repeats(send) || repeats(receive))
                && !(same_occurrence && send.step_serial != 0)
                && !(send.has_id && is_whole(send) && is_whole(receive))
        };

        sides.sort_unstable_by_key(|side| (side.key, side.session, !side.is_send));
        let (mut unjoined, mut kept, mut at) = (Unjoined::default(), 0, 0);
        while at < sides.len() {
            let end = at + sides[at..].iter().take_while(|side| side.key == sides[at].key).count();
            let ignores_session = sides[end - 1].session == ANY_SESSION;
            while at < end {
                let agrees = |side: &&Side| ignores_session || side.session == sides[at].session;
                let group = &sides[at..at + sides[at..end].iter().take_while(agrees).count()];
                let (sends, all) = (group.iter().filter(|side| side.is_send).count(), group.len());
                let pair = (sends == 1 && all == 2)
                    .then(|| if group[0].is_send { [group[0], group[1]] } else { [group[1], group[0]] });
                match pair.filter(|[send, receive]| !is_guess(send, receive)) {
                    Some(pair) => {
                        sides[kept..kept + 2].copy_from_slice(&pair);
                        kept += 2;
                    }
                    None if sends == all => unjoined.sends += all as u64,
                    None if sends == 0 => unjoined.receives += all as u64,
                    None => unjoined.ambiguous += all as u64,
                }
                at += all;
            }
        }
        sides.truncate(kept);
        sides.shrink_to_fit();
        Links { sides, unjoined }
    }
}

impl Sink for Joiner {
    #[inline(always)]
    fn span(&mut self, span: &Span<'_>) {
        if matches!(span.kind(), EventKind::Transfer | EventKind::Step) {
            self.add(span, span.start_ns(), span.end_ns(), span.status() == Status::Complete);
        }
    }

    #[inline]
    fn point(&mut self, point: &Point<'_>) {
        if point.kind() == EventKind::Sent {
            self.add(point, point.time_ns(), point.time_ns(), true);
        }
    }
}

/// The joined transfers of a run. Their times are those of the decoding that found them.
#[derive(Default)]
pub struct Links {
    /// Each send and then its receive, by key.
    sides: Vec<Side>,
    pub unjoined: Unjoined,
}

impl Links {
    /// Decodes the whole run, unless it has no `sent!`. To share a decoding, use a [`Joiner`].
    pub fn of(run: &Run) -> Self {
        if !run.processes().iter().any(|process: &Process| process.may_have(EventKind::Sent)) {
            return Self::default();
        }
        let mut joiner = Joiner::default();
        steptrace_decode::Context::default().decode(run, &Selection::default(), &mut joiner);
        joiner.join(run)
    }

    fn get(&self, index: usize) -> Link<'_> {
        Link { index, send: &self.sides[2 * index], receive: &self.sides[2 * index + 1] }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Link<'_>> {
        (0..self.sides.len() / 2).map(|index| self.get(index))
    }

    /// The link of which `event` is either side, in any later decoding.
    pub fn find(&self, event: &Event<'_>) -> Option<Link<'_>> {
        if self.sides.is_empty() {
            return None;
        }
        let (key, session) = (transfer_key(event, &event.transfer()?), session_key(event));
        let first = self.sides.partition_point(|side| side.key < key) / 2;
        let own =
            |link: &Link<'_>| if event.kind() == EventKind::Sent { link.send.session } else { link.receive.session };
        (first..self.sides.len() / 2)
            .map(|index| self.get(index))
            .take_while(|link| link.send.key == key)
            .find(|link| own(link) == session)
    }

    /// What could not be joined.
    pub fn notes(&self) -> Vec<Note> {
        let Unjoined { sends, receives, ambiguous } = self.unjoined;
        let ambiguous = (ambiguous > 0).then_some(Note::AmbiguousTransfers { count: ambiguous });
        ambiguous
            .into_iter()
            .chain((sends + receives > 0).then_some(Note::UnjoinedTransfers { sends, receives }))
            .collect()
    }
}
