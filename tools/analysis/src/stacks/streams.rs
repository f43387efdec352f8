//! What a process had launched on each stream of its devices, and has not reported.
//!
//! Work is reported some time after it ends, often in batches, and one hung kernel can hold back the reports of those
//! that finished before it. So a missing report alone does not say where a stream is. A stream runs its work in the order
//! of the launches, and a launch is *done* if it or a later one was reported, or if a wait for its stream began after it
//! and has ended. The rest are *outstanding*: the stream is in one of them, or has finished them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;
use steptrace_decode::{Batch, Category, Context, Event, EventKind, Process, RowId, Run, Selection, Span, Status, key};

use super::Frame;
use crate::Result;
use crate::units::{count, duration};

/// Of a process, so many streams are told apart, and of a stream, so many outstanding launches are listed.
const MOST_STREAMS: usize = 250;
const MOST_LISTED: usize = 8;
/// A wait that has lasted less may only be on its way out.
const LEAST_WAIT_NS: u64 = 20_000_000;

/// One stream of a device, or the launches whose stream is not known.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stream {
    /// Its device, if that is known.
    pub device: Option<String>,
    /// Its name or number. It is `None` too on a device whose work names no stream.
    pub stream: Option<String>,
    /// Whether some of the unreported launches named no stream, and were put here because the work of their like was.
    pub inferred: bool,
    /// The reported work that ended last.
    pub last_reported: Option<Frame>,
    /// How many launches have no report.
    pub unreported: u64,
    /// How many of those are not known to have finished.
    pub outstanding: u64,
    /// The earliest of those, in order.
    pub launches: Vec<Frame>,
    /// For how long a thread has waited for it, if one does and it has outstanding launches from before.
    pub awaited_ns: Option<u64>,
    /// Whether that shows that one of them has not finished. A wait for a whole device can be for another stream.
    pub is_busy: bool,
    /// All this in words. It holds users' names as they are.
    pub text: String,
    /// When its latest report was recorded.
    #[serde(skip)]
    pub(crate) reported_ns: u64,
}

/// A device and a stream. For a wait, no stream means all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    device: Option<Arc<str>>,
    /// Numbers sort as numbers.
    stream: Option<(usize, Arc<str>)>,
}

impl Place {
    fn of(event: &Event<'_>) -> Self {
        let stream = event.attribute(key::STREAM).map(|stream| stream.to_string());
        Self { device: Some(event.device().into()), stream: stream.map(|text| (text.len(), text.into())) }
    }

    fn covers(&self, other: &Self) -> bool {
        self.device == other.device && (self.stream.is_none() || self.stream == other.stream)
    }
}

/// Whether the span is a call that waits for all that was launched on a device or a stream.
pub(crate) fn waits_for_device(span: &Span<'_>) -> bool {
    span.category() == Category::Wait && span.kind() == EventKind::Region && span.keys().contains(key::DEVICE)
}

fn names_its_place(launch: &Event<'_>) -> bool {
    launch.keys().contains(key::DEVICE)
}

#[derive(Default)]
struct Track {
    stream: Stream,
    /// Its launches before this time are done.
    done_before_ns: u64,
}

/// What the first pass finds.
#[derive(Default)]
struct Reports {
    /// The number of each place's track. The first track is for launches of no known place.
    numbers: BTreeMap<Place, u8>,
    tracks: Vec<Track>,
    /// By the number of a launch, that of the track of its work, plus one. 0 is for no report.
    by_launch: Vec<u8>,
    launches: usize,
    has_unplaced_launch: bool,
    /// When the latest wait that has ended began.
    ended_waits: BTreeMap<Place, u64>,
    /// When each open one began, and how long it has lasted.
    open_waits: Vec<(Place, u64, u64)>,
}

impl Reports {
    fn number(&mut self, place: Place) -> u8 {
        let has_room = self.tracks.len() < MOST_STREAMS;
        self.numbers.get(&place).copied().unwrap_or_else(|| match has_room {
            true => {
                self.tracks.push(Track::default());
                *self.numbers.entry(place).or_insert(self.tracks.len() as u8 - 1)
            }
            false => 0,
        })
    }

    fn add(&mut self, run: &Run, batch: &Batch<'_>) {
        // Backwards, so that few of its works are the latest so far, and have to be copied.
        for event in (0..batch.len()).rev().map(|at| batch.event(at)) {
            match (event.kind(), event.as_span()) {
                (EventKind::Launch, _) if event.correlation().is_some() => {
                    self.launches += 1;
                    self.has_unplaced_launch |= !names_its_place(&event);
                }
                (EventKind::DeviceWork, Some(work)) => self.add_work(run, &work),
                (_, Some(span)) if waits_for_device(&span) => self.add_wait(&span),
                _ => {}
            }
        }
    }

    fn add_work(&mut self, run: &Run, work: &Span<'_>) {
        let number = self.number(Place::of(work));
        if let Some(launch) = run.launch_number(work) {
            self.by_launch.resize(self.by_launch.len().max(launch + 1), 0);
            self.by_launch[launch] = number + 1;
        }
        let Track { stream, done_before_ns } = &mut self.tracks[usize::from(number)];
        if number != 0 {
            *done_before_ns = run.launch_of(work).map_or(0, |launch| launch.at_ns).max(*done_before_ns);
            stream.reported_ns = stream.reported_ns.max(work.recorded_ns().0);
            if stream.last_reported.as_ref().is_none_or(|last| last.end_unix_ns() < work.end_ns()) {
                stream.last_reported = Some(Frame::new(work));
            }
        }
    }

    fn add_wait(&mut self, wait: &Span<'_>) {
        let has_room = self.ended_waits.len().max(self.open_waits.len()) < 4 * MOST_STREAMS;
        match wait.status() {
            Status::Open if has_room => self.open_waits.push((Place::of(wait), wait.start_ns(), wait.duration_ns())),
            Status::Complete if has_room && wait.failure().is_none() && !wait.is_cancelled() => {
                let since_ns = self.ended_waits.entry(Place::of(wait)).or_default();
                *since_ns = wait.start_ns().max(*since_ns);
            }
            _ => {}
        }
    }

    /// The number of the track on which a launch's work was reported.
    fn track_of(&self, run: &Run, launch: &Event<'_>) -> Option<u8> {
        self.by_launch.get(run.launch_number(launch)?)?.checked_sub(1)
    }
}

/// Where the work of each kind of launch has gone so far. Track 0 stands for several.
#[derive(Default)]
struct Habits(FxHashMap<(RowId, u32), u8>);

impl Habits {
    fn add(&mut self, launch: &Event<'_>, track: u8) {
        let known = self.0.entry((launch.row(), launch.thread_serial())).or_insert(track);
        *known = if *known == track { track } else { 0 };
    }

    /// For a launch that names no place: the track of its like, or the only one that has had any work.
    fn track(&self, launch: &Event<'_>, tracks_with_work: usize) -> u8 {
        self.0.get(&(launch.row(), launch.thread_serial())).copied().unwrap_or(u8::from(tracks_with_work == 1))
    }
}

/// The streams of a process, by device and name. `last_ns` is when it was last known to live.
pub(crate) fn find(run: &Run, process: &Process, last_ns: u64, context: &Context) -> Result<Vec<Stream>> {
    if !process.may_have(EventKind::Launch) {
        return Ok(Vec::new());
    }
    let mut selection = Selection::default();
    selection.processes = vec![process.index()];
    let each_launch = |take: &mut dyn FnMut(&Event<'_>)| {
        let is_launch = |event: &Event<'_>| event.kind() == EventKind::Launch && event.correlation().is_some();
        context
            .scan(run, &selection, &mut |batch: &Batch<'_>| batch.events().filter(is_launch).for_each(|it| take(&it)))
    };
    let mut reports = Reports::default();
    reports.number(Place::default());
    context.scan(run, &selection, &mut |batch: &Batch<'_>| reports.add(run, batch))?;
    if reports.by_launch.iter().filter(|&&track| track != 0).count() < reports.launches {
        let (tracks_with_work, mut habits) = (reports.tracks.len() - 1, Habits::default());
        if reports.has_unplaced_launch {
            each_launch(&mut |launch| reports.track_of(run, launch).into_iter().for_each(|it| habits.add(launch, it)))?;
        }
        each_launch(&mut |launch| {
            if reports.track_of(run, launch).is_none() {
                let number = match names_its_place(launch) {
                    true => reports.number(Place::of(launch)),
                    false => habits.track(launch, tracks_with_work),
                };
                reports.add_unreported(launch, number, last_ns);
            }
        })?;
    }
    Ok(reports.into_streams(last_ns))
}

impl Reports {
    fn add_unreported(&mut self, launch: &Event<'_>, number: u8, last_ns: u64) {
        let (at_ns, track) = (launch.start_ns(), &mut self.tracks[usize::from(number)]);
        // Its report may have been made, and overwritten.
        if at_ns < track.done_before_ns && launch.process().lost_events_during(at_ns, last_ns) {
            return;
        }
        let place = self.numbers.iter().find_map(|(place, &known)| (known == number).then_some(place));
        let mut waits = self.ended_waits.iter().filter(|(wait, _)| place.is_some_and(|place| wait.covers(place)));
        let stream = &mut track.stream;
        stream.unreported += 1;
        stream.inferred |= number != 0 && !names_its_place(launch);
        if at_ns >= track.done_before_ns && waits.all(|(_, &since_ns)| since_ns <= at_ns) {
            stream.outstanding += 1;
            let place = stream.launches.partition_point(|listed| listed.start_unix_ns <= at_ns);
            if place < MOST_LISTED {
                stream.launches.insert(place, Frame::new(launch));
                stream.launches.truncate(MOST_LISTED);
            }
        }
    }

    fn into_streams(mut self, last_ns: u64) -> Vec<Stream> {
        let take = |(place, number): (Place, u8)| (place, std::mem::take(&mut self.tracks[usize::from(number)].stream));
        let mut streams: Vec<_> = self.numbers.into_iter().map(take).collect();
        for (wait, since_ns, waited_ns) in self.open_waits.iter().filter(|wait| wait.2 >= LEAST_WAIT_NS) {
            let could_hold_it = |(place, stream): &&mut (Place, Stream)| {
                let is_earlier = stream.launches.first().is_some_and(|first| first.start_unix_ns <= *since_ns);
                is_earlier && (wait.covers(place) || place.device.is_none())
            };
            let awaited: Vec<_> = streams.iter_mut().filter(could_hold_it).collect();
            let is_alone = awaited.len() == 1;
            for (_, stream) in awaited {
                (stream.awaited_ns, stream.is_busy) =
                    (stream.awaited_ns.max(Some(*waited_ns)), stream.is_busy || is_alone);
            }
        }
        streams.retain(|(_, stream)| stream.unreported > 0 || stream.last_reported.is_some());
        let finish = |(place, mut stream): (Place, Stream)| {
            stream.device = place.device.as_deref().map(str::to_owned);
            stream.stream = place.stream.map(|(_, name)| name.to_string());
            for frame in stream.launches.iter_mut().chain(&mut stream.last_reported) {
                frame.age_ns = last_ns.saturating_sub(frame.start_unix_ns);
            }
            Stream { text: stream.in_words(), ..stream }
        };
        streams.into_iter().map(finish).collect()
    }
}

impl Stream {
    /// Such as `stream 7 of /device:GPU:0`.
    pub fn label(&self) -> String {
        match (&self.device, &self.stream) {
            (Some(device), Some(stream)) => format!("stream {stream} of {device}"),
            (Some(device), None) => device.clone(),
            (None, _) => "streams that are not known".to_owned(),
        }
    }

    /// Whether its first outstanding launch is one that waits for another rank or another stream.
    pub(crate) fn may_only_wait(&self) -> bool {
        self.launches.first().is_some_and(|first| matches!(first.category, Category::Communication | Category::Wait))
    }

    fn in_words(&self) -> String {
        let (label, done) = (self.label(), self.unreported - self.outstanding);
        let unreported = match self.unreported {
            0 => return format!("On {label}, all that was launched has been reported."),
            1 => format!("On {label}, 1 launch went unreported."),
            many => format!("On {label}, {} launches went unreported.", count(many)),
        };
        let Some(first) = self.launches.first() else {
            return format!("{unreported} Later work or a later wait shows that the stream finished all its work.");
        };
        let step = first.step.map(|id| format!(" of step {id}")).unwrap_or_default();
        let (first_named, outstanding) = (format!("{}{step}", first.name), count(self.outstanding));
        let waited = self.awaited_ns.map(|ns| format!("the host has waited for {}", duration(ns))).unwrap_or_default();
        let mut sentences = vec![unreported];
        sentences.extend((done > 0).then(|| format!("Of those, {} had finished.", count(done))));
        sentences.push(match (self.outstanding, self.is_busy) {
            _ if self.device.is_none() => {
                return format!(
                    "{} The first is {first_named}. Give `launch!` its `device:` and `stream:` to know more.",
                    sentences[0]
                );
            }
            (1, true) => format!("The stream is at {first_named}: all before it is done, and {waited}."),
            (1, false) => format!("The stream is at {first_named}, or has finished it without a report yet."),
            (_, true) => {
                format!("The stream is at one of {outstanding}, {first_named} or a later one, since {waited}.")
            }
            (_, false) => {
                format!("The stream is at one of {outstanding}, {first_named} or a later one, or has finished them.")
            }
        });
        if self.outstanding > 1 {
            sentences.push(
                "A hung kernel can hold back the reports of those before it, so the recording cannot say which.".into(),
            );
        }
        sentences.extend(match first.category {
            Category::Communication => Some(format!("In {}, it would only be waiting for other ranks.", first.name)),
            Category::Wait => Some(format!("In {}, it would be waiting behind another stream.", first.name)),
            _ => None,
        });
        if self.inferred {
            sentences.push("The launches name no stream, so this is the one that their like went to.".to_owned());
        }
        sentences.join(" ")
    }
}
