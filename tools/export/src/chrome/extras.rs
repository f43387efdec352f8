//! What the export carries for programs, in members that viewers ignore.
//!
//! With them, `steptrace import` gets the events back, and HolisticTraceAnalysis finds the rank, the steps and the launches.
//! Each function here adds to the event that was written last.

use std::collections::BTreeSet;
use std::io::Write;

use steptrace_decode::{Event, EventKind, Flags, Process, Value, key};

use super::{Chrome, micros};
use crate::details::{Key, for_each_field};
use crate::json;
use crate::timeline::{Slice, Track};

/// Adds a member to the object that `out` ends with.
fn add(out: &mut Vec<u8>, name: &str, value: Value<'_>) {
    out.pop();
    out.extend_from_slice(if out.ends_with(b"{") { b"\"" } else { b",\"" });
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    json::value(out, value);
    out.push(b'}');
}

/// The ranks that the file has.
#[derive(Default)]
pub(super) struct Job(BTreeSet<(u64, Option<u64>)>);

impl Job {
    pub(super) fn process(&mut self, out: &mut Vec<u8>, process: &Process) {
        let who = process.description();
        self.0.extend(who.rank.map(|rank| (rank, who.ranks)));
        out.pop();
        out.extend_from_slice(br#","process":{}"#);
        let texts = [("program", &*who.program), ("host", &who.host), ("role", who.role.as_str())];
        let sampling = who.sampling.as_deref().map(|rule| ("sampling", rule));
        texts.into_iter().chain(sampling).for_each(|(name, text)| add(out, name, Value::Text(text)));
        for (name, number) in [("pid", Some(who.pid)), ("rank", who.rank), ("helps", who.helps), ("ranks", who.ranks)] {
            number.into_iter().for_each(|number| add(out, name, Value::Uint(number)));
        }
        out.push(b'}');
        // HolisticTraceAnalysis stores row numbers in a type that just fits the correlation ids, and pandas 3 fails if they
        // overflow it. This one id makes it wide enough.
        if process.may_have(EventKind::DeviceWork) {
            out.extend_from_slice(b",\n");
            out.extend_from_slice(br#"{"ph":"M","name":"ids","cat":"steptrace","pid":0,"tid":0,"ts":0,"dur":0,"#);
            out.extend_from_slice(br#""args":{"correlation":2147483647}}"#);
        }
    }

    /// Names the rank as PyTorch does, if there is only one. HolisticTraceAnalysis needs the space after the colon.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        if let Some((rank, ranks)) = self.0.first().filter(|_| self.0.len() == 1) {
            let size = ranks.map(|ranks| format!(r#", "world_size": {ranks}"#)).unwrap_or_default();
            let _ = write!(out, r#","distributedInfo": {{"rank": {rank}{size}}}"#);
        }
    }
}

pub(super) fn lane(out: &mut Vec<u8>, parent: Track) {
    add(out, "lane_of", Value::Uint(parent.tid.into()));
}

/// A plain span is an activity if it has an op type, unless it says otherwise. This goes into the middle of its event.
pub(super) fn kind_of_plain(out: &mut Vec<u8>, span: &Event<'_>) {
    if (span.kind() == EventKind::Activity) != span.op_type().is_some() {
        let _ = write!(out, r#","kind":"{}""#, span.kind());
    }
}

/// HolisticTraceAnalysis takes anything with a `stream` for a kernel.
#[inline]
pub(super) fn key<'a>(event: Option<&Event<'_>>, key: Key<'a>) -> Key<'a> {
    let waits = |event: &Event<'_>| event.kind() != EventKind::DeviceWork && event.attribute(key::STREAM).is_some();
    if key.text == "stream" && !key.is_shadowed && event.is_some_and(waits) {
        Key { text: "waits_for_stream", ..key }
    } else {
        key
    }
}

/// For an event that is not plain, and has so many arguments.
pub(super) fn event(out: &mut Vec<u8>, event: &Event<'_>, arguments: u64) {
    let (kind, flags, mut options) = (event.kind(), event.flags(), arguments);
    if flags.contains(Flags::HAS_FIELDS) {
        for_each_field(event, |_, _| options -= 1);
    }
    add(out, "kind", Value::Text(kind.as_str()));
    add(out, "options", Value::Uint(options));
    let placements = [(Flags::DETACHED, "detached"), (Flags::GIVEN_TIMES, "given"), (Flags::CROSSED, "crossed")];
    let can_nest = matches!(kind, EventKind::Region | EventKind::Activity | EventKind::Annotation | EventKind::Step);
    if let Some((_, placed)) = placements.into_iter().find(|&(flag, _)| can_nest && flags.contains(flag)) {
        add(out, "placed", Value::Text(placed));
    }
    if let Some(session) = event.step().filter(|_| kind == EventKind::Step).and_then(|step| step.session) {
        add(out, "session", Value::Text(session));
    }
    for (name, ids) in [("flows", event.flows_out().collect::<Vec<_>>()), ("follows", event.flows_in().collect())] {
        if !ids.is_empty() {
            add(out, name, Value::Text(&ids.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")));
        }
    }
    // HolisticTraceAnalysis drops what has no duration. An imported launch has its runtime call to stand for it.
    let has_call =
        || event.process().description().imported_from.is_some() && event.parent_start_ns() == Some(event.start_ns());
    if kind == EventKind::Launch && !has_call() {
        add(out, "dur", Value::Uint(0));
    }
}

/// A counter's arguments are its values, so these stand beside them.
pub(super) fn sample(out: &mut Vec<u8>, sample: &Event<'_>) {
    add(out, "category", Value::Text(sample.category().as_str()));
    sample.step_id().into_iter().for_each(|id| add(out, "step", Value::Uint(id)));
}

impl Chrome {
    /// Repeats a step under PyTorch's name for it, as metadata, if its process has device work to analyze.
    pub(super) fn mark_step(&self, out: &mut Vec<u8>, slice: &Slice<'_>, step: &Event<'_>) {
        if let Some(id) = step.step_id().filter(|_| step.process().may_have(EventKind::DeviceWork)) {
            self.open(out, slice.track, slice.start_ns);
            out.extend_from_slice(br#","ph":"M","dur":"#);
            micros(out, slice.end_ns - slice.start_ns);
            let _ = write!(out, r#","name":"ProfilerStep#{id}","cat":"user_annotation","args":{{}}}}"#);
        }
    }
}
