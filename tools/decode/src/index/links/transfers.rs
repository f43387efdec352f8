//! Joining each send to its receive.
//!
//! The two are the *sides* of a transfer. They agree on their step and on their *key*: the tensor, `from`, `to`
//! and `id`, compared as text. Sides that are not unique in that stay unjoined, since pairing them by order
//! would go wrong as soon as one ring wraps.

use steptrace_format::EventKind;

use super::{Links, has_succeeded};
use crate::batch::Flags;
use crate::event::Event;
use crate::index::hash;
use crate::index::steps::{StepMention, StepNumber, Steps};
use crate::packed::{Record, Sorter, Table};
use crate::record;
use crate::run::Run;

/// One side of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferEnd {
    /// Its place in [`Run::processes`].
    pub process: usize,
    /// The serial of its thread.
    pub thread: u32,
    /// When it was sent, or when the receiver began to wait.
    pub start_ns: u64,
    /// When the send returned, or when the receiver had it.
    pub end_ns: u64,
    /// False if it is open, or if its end is lost. Its `end_ns` is then no arrival.
    pub is_complete: bool,
    /// Whether it is complete, and neither failed nor was cancelled.
    pub has_succeeded: bool,
}

/// A transfer of which both sides are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferLink {
    /// Its place in [`Links::transfers`].
    pub number: usize,
    /// The step of the send.
    pub step: Option<StepNumber>,
    /// The send.
    pub send: TransferEnd,
    /// The receive.
    pub receive: TransferEnd,
    /// Its step's id repeats and only times tell the steps apart, so it says nothing about clocks.
    pub(in crate::index) rests_on_times: bool,
}

impl TransferLink {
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

/// What the recording has of the other side of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherSide {
    /// Exactly that.
    Joined(TransferEnd),
    /// Nothing.
    Missing,
    /// Something, but one of the sides is not unique.
    Ambiguous,
}

/// How many sides have no link, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unjoined {
    /// Sends with no receive.
    pub sends: u64,
    /// Receives with no send.
    pub receives: u64,
    /// Sides whose key is not unique in their step.
    pub ambiguous: u64,
}

const IN_STEP: u64 = 1;
const BY_ID: u64 = 1 << 1;
const HAS_ID: u64 = 1 << 2;
const COMPLETE: u64 = 1 << 3;
const SUCCEEDED: u64 = 1 << 4;
/// The step of a side that is in none.
const NO_STEP: u64 = u64::MAX;

record! {
    struct Side {
        /// It is in the key too. Sorting by it keeps the sides of one time together, and so small.
        step_id,
        key,
        /// The serial of its step until the steps are known, and then the step's number.
        step,
        is_receive,
        process,
        thread,
        start_ns,
        duration_ns,
        marks,
    }
}

record! {
    /// Two neighbours among the sides.
    struct Pair { first, rests_on_times }
}

impl Record for Side {}

impl Side {
    fn of(event: &Event<'_>) -> Option<Self> {
        let (transfer, step) = (event.transfer()?, StepMention::of(event));
        // Ids compare as text, so the number 7 and the text "7" must hash alike.
        let id = transfer.id.map(|id| {
            id.as_u64().ok_or(id).or_else(|id| {
                let text = id.to_string();
                text.parse().ok().filter(|number: &u64| number.to_string() == text).ok_or_else(|| hash(&text))
            })
        });
        let marks = [
            (step.is_some(), IN_STEP),
            (step.is_some_and(|step| step.is_by_id()), BY_ID),
            (id.is_some(), HAS_ID),
            (!event.flags().intersects(Flags::INCOMPLETE), COMPLETE),
            (event.as_span().as_ref().is_none_or(has_succeeded), SUCCEEDED),
        ];
        Some(Self {
            step_id: step.map_or(0, |step| step.id),
            key: hash((event.process().execution(), step.is_some(), event.name(), transfer.from, transfer.to, id)),
            step: step.map_or(0, |step| step.serial),
            is_receive: (event.kind() == EventKind::Transfer).into(),
            process: event.process().index() as u64,
            thread: event.thread_serial().into(),
            start_ns: event.start_ns(),
            duration_ns: event.end_ns() - event.start_ns(),
            marks: marks.into_iter().map(|(holds, mark)| if holds { mark } else { 0 }).sum(),
        })
    }

    fn placed(self, steps: &Steps) -> Self {
        let mention = StepMention { id: self.step_id, serial: self.step, at_ns: self.start_ns };
        let number = (self.marks & IN_STEP != 0).then(|| steps.locate(self.process as usize, mention)).flatten();
        Self { step: number.map_or(NO_STEP, |number| number.index() as u64), ..self }
    }

    fn number(&self) -> Option<StepNumber> {
        (self.step != NO_STEP).then(|| StepNumber::new(self.step as usize))
    }

    fn order(&self) -> (u64, u64, u64, u64) {
        (self.step_id, self.key, self.step, self.is_receive)
    }

    fn end(&self) -> TransferEnd {
        TransferEnd {
            process: self.process as usize,
            thread: self.thread as u32,
            start_ns: self.start_ns,
            end_ns: self.start_ns + self.duration_ns,
            is_complete: self.marks & COMPLETE != 0,
            has_succeeded: self.marks & SUCCEEDED != 0,
        }
    }
}

#[derive(Default)]
pub(super) struct SideCollector(Table<Side>);

impl SideCollector {
    pub(super) fn see(&mut self, event: &Event<'_>) {
        Side::of(event).into_iter().for_each(|side| self.0.push(side));
    }
}

#[derive(Debug, Default)]
pub(super) struct Transfers {
    sides: Table<Side>,
    pairs: Table<Pair>,
    unjoined: Unjoined,
}

/// Whether the only two sides with a key and a step id go together, whatever the times say of their steps.
fn is_certain(run: &Run, steps: &Steps, sides: [Side; 2]) -> bool {
    let [Some(one), Some(other)] = sides.map(|side| side.number()) else { return true };
    let has_all = |side: &Side| !run.processes()[side.process as usize].lost_events_during(0, u64::MAX);
    let is_by_id = sides.iter().any(|side| side.marks & BY_ID != 0);
    let may_agree = is_by_id || steps.session_of(one).name == steps.session_of(other).name;
    let is_settled = sides.iter().all(has_all) && (one == other || sides[0].marks & HAS_ID != 0);
    may_agree && (is_settled || !steps.is_repeated(one) && !steps.is_repeated(other))
}

impl Transfers {
    pub(super) fn join(collectors: Vec<SideCollector>, run: &Run, steps: &Steps) -> Self {
        let (mut sorter, mut all) = (Sorter::default(), Self::default());
        collectors
            .into_iter()
            .flat_map(|collector| collector.0.drain())
            .for_each(|side| sorter.push(side.placed(steps)));
        let mut sides = sorter.sorted().peekable();
        while let Some(first) = sides.next() {
            let has_the_key = |side: &Side| (side.step_id, side.key) == (first.step_id, first.key);
            let second = sides.next_if(has_the_key);
            let only =
                second.filter(|second| second.is_receive != first.is_receive && !sides.peek().is_some_and(has_the_key));
            if let Some(second) = only.filter(|&second| is_certain(run, steps, [first, second])) {
                all.pairs.push(Pair { first: all.sides.len() as u64, rests_on_times: 0 });
                [first, second].into_iter().for_each(|side| all.sides.push(side));
            } else {
                let others = std::iter::from_fn(|| sides.next_if(has_the_key));
                all.join_within_steps(steps, [first].into_iter().chain(second).chain(others));
            }
        }
        all
    }

    fn join_within_steps(&mut self, steps: &Steps, sides: impl Iterator<Item = Side>) {
        let mut sides = sides.peekable();
        while let Some(&first) = sides.peek() {
            let (place, mut counts) = (self.sides.len() as u64, [0, 0]);
            while let Some(side) = sides.next_if(|side| side.step == first.step) {
                counts[side.is_receive as usize] += 1;
                self.sides.push(side);
            }
            let is_repeated = first.number().is_some_and(|number| steps.is_repeated(number));
            match counts {
                [1, 1] => self.pairs.push(Pair { first: place, rests_on_times: is_repeated.into() }),
                [sends, 0] => self.unjoined.sends += sends,
                [0, receives] => self.unjoined.receives += receives,
                [sends, receives] => self.unjoined.ambiguous += sends + receives,
            }
        }
    }

    fn link(&self, number: usize) -> Option<TransferLink> {
        let Pair { first, rests_on_times } = self.pairs.get(number)?;
        let (one, other) = (self.sides.get(first as usize)?, self.sides.get(first as usize + 1)?);
        let (send, receive) = if one.is_receive == 0 { (one, other) } else { (other, one) };
        Some(TransferLink {
            number,
            step: send.number(),
            send: send.end(),
            receive: receive.end(),
            rests_on_times: rests_on_times != 0,
        })
    }

    /// The place of the first side that is like this one.
    fn find(&self, like: &Side) -> Option<u64> {
        let place = self.sides.partition_point(|side| side.order() < like.order());
        self.sides.get(place).filter(|side| side.order() == like.order()).map(|_| place as u64)
    }

    fn link_of(&self, side: &Side) -> Option<TransferLink> {
        let place = self.find(side)?;
        let number = self.pairs.partition_point(|pair| pair.first + 1 < place);
        self.pairs.get(number).filter(|pair| pair.first <= place).and_then(|_| self.link(number))
    }
}

impl Links {
    /// The transfers of which both sides are known.
    pub fn transfers(&self) -> impl Iterator<Item = TransferLink> + Clone {
        (0..self.transfers.pairs.len()).filter_map(|number| self.transfers.link(number))
    }

    /// The transfer of which `event` is either side.
    pub fn transfer_of(&self, event: &Event<'_>) -> Option<TransferLink> {
        self.transfers.link_of(&Side::of(event)?.placed(&self.steps))
    }

    /// The receive of a send, or the send of a receive.
    pub fn other_side(&self, event: &Event<'_>) -> OtherSide {
        let Some(side) = Side::of(event).map(|side| side.placed(&self.steps)) else { return OtherSide::Missing };
        match self.transfers.link_of(&side) {
            Some(link) => OtherSide::Joined(if side.is_receive == 0 { link.receive } else { link.send }),
            None if self.transfers.find(&Side { is_receive: 1 - side.is_receive, ..side }).is_some() => {
                OtherSide::Ambiguous
            }
            None => OtherSide::Missing,
        }
    }

    /// How many sends and receives are in no transfer.
    pub fn unjoined(&self) -> Unjoined {
        self.transfers.unjoined
    }
}
