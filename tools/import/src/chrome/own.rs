//! Our own export. Beside what viewers show, its events say what kind they are, and its processes who they are.

use std::path::Path;

use rustc_hash::FxHashMap;
use steptrace_format::attribute::Raw;
use steptrace_format::{Category, EventKind, key};

use super::Reader;
use super::event::Event;
use super::fields::{add_field, add_value};
use super::general::category_named;
use super::json::Json;
use super::threads::{ThreadKey, Threads};
use crate::error::Result;
use crate::timeline::{Identity, Item, MOST_NS, OPEN, Placement, StepTie, Timeline};

pub(super) fn is_signature(event: &Event<'_>) -> bool {
    event.phase.bare() == b"M" && event.name.bare() == b"steptrace"
}

#[derive(Default)]
pub(super) struct Own {
    /// By pid.
    processes: FxHashMap<Box<[u8]>, Identity>,
    /// The tid of the thread that each lane belongs to.
    lanes: FxHashMap<ThreadKey, Box<[u8]>>,
    /// With a track of their process.
    gaps: Vec<(u32, std::ops::Range<i64>)>,
}

/// Adds an argument that is no field of the caller's.
fn add_option(timeline: &mut Timeline, item: &mut Item, name: &[u8], value: Json<'_>) {
    match (name, value.uint()) {
        (b"step", Some(id)) => item.step = StepTie::Id(id),
        (b"op_type", _) => item.op_type = timeline.name(&value.text()),
        (b"waits_for_stream", _) => add_value(timeline, key::STREAM, value),
        (b"inputs", _) => value.text().split("; ").for_each(|input| timeline.add_text(key::INPUT, input)),
        (b"busy_ns", Some(ns)) => timeline.add(key::BUSY, Raw::Uint(ns)),
        (b"queued_ns", Some(ns)) => {
            timeline.add(key::SCHEDULED, Raw::Ticks((item.start_ns - ns.min(MOST_NS as u64) as i64) as u64))
        }
        (b"outputs" | b"memory" | b"kernel_ns" | b"invalid", _) => add_field(timeline, name, value),
        // These are worked out again, and times are on the host's clock by now.
        (b"status" | b"annotation" | b"wait_ns" | b"wire_ns" | b"own_start_ns" | b"clock_domain", _) => {}
        (_, number) => match (key::DEVICE..key::PROGRAM)
            .find(|&key| key::name(key).is_some_and(|known| known.as_bytes() == name))
        {
            Some(key::START | key::END) | None => add_field(timeline, name, value),
            // A number beyond 2^53 is in quotes.
            Some(key) => match number.filter(|&number| number >> 53 != 0) {
                Some(number) => timeline.add(key, Raw::Uint(number)),
                None => add_value(timeline, key, value),
            },
        },
    }
}

fn add_arguments(timeline: &mut Timeline, event: &Event<'_>, item: &mut Item) {
    let is_common = |&&(name, value): &&(&[u8], Json<'_>)| matches!(name, b"step" | b"op_type") && value.is_text();
    let options = match item.kind {
        EventKind::Counter if event.member("kind").is_absent() => 1,
        _ => event
            .member("options")
            .uint()
            .map_or_else(|| event.arguments.iter().take_while(is_common).count(), |count| count as usize),
    };
    for (at, &(name, value)) in event.arguments.iter().enumerate() {
        if at < options {
            add_option(timeline, item, name, value);
        } else {
            let is_option = |name: &&[u8]| event.arguments[..options].iter().any(|option| option.0 == *name);
            add_field(timeline, name.strip_prefix(b"field_").filter(is_option).unwrap_or(name), value);
        }
    }
    for (member, key) in [("flows", key::FLOW_OUT), ("follows", key::FLOW_IN)] {
        let ids = event.member(member).bare().split(|&byte| byte == b' ').filter_map(super::threads::number);
        ids.for_each(|id| timeline.add(key, Raw::Uint(id)));
    }
}

impl Own {
    fn describe(&mut self, event: &Event<'_>) {
        let (pid, process, thread) = (event.pid.bare(), event.member("process"), event.member("lane_of"));
        if process.is_object() {
            let helps = process.get("helps").uint();
            let who = Identity {
                program: process.get("program").text().into_owned(),
                host: Some(process.get("host").text().into_owned()),
                pid: process.get("pid").uint().unwrap_or(0),
                rank: process.get("rank").uint().or(helps),
                ranks: process.get("ranks").uint(),
                is_helper: process.get("role").bare() == b"helper",
                sampling: Some(process.get("sampling").text().into_owned()).filter(|rule| !rule.is_empty()),
            };
            self.processes.insert(pid.into(), who);
        } else if !thread.is_absent() {
            self.lanes.insert((pid.into(), event.tid.bare().into()), thread.bare().into());
        }
    }

    pub(super) fn event(&mut self, reader: &mut Reader<'_>, event: &Event<'_>) -> Result<()> {
        let ns = match event.phase.bare() {
            b"X" | b"B" => reader.times_ns(event)?,
            b"i" | b"C" => event.ts.time_ns("ts").map(|at_ns| at_ns..at_ns)?,
            // The events that an arrow joins say so themselves.
            b"s" | b"f" => return Ok(()),
            phase => {
                (phase == b"M").then(|| self.describe(event));
                return reader.event(event);
            }
        };
        let (pid, named_kind) = (event.pid.bare(), event.member("kind"));
        let is_counter = event.phase.bare() == b"C";
        let of_counter =
            || is_counter.then(|| category_named(event.member("category").bare()).unwrap_or(Category::User));
        let Some(category) = category_named(event.category.bare()).or_else(of_counter) else {
            // What has no category is only there to be looked at.
            if !event.argument("cause").is_absent() {
                self.gaps.push((reader.threads.track(reader.timeline, pid, pid)?, ns));
            }
            return Ok(());
        };
        let kind = EventKind::ALL.iter().copied().find(|kind| kind.as_str().as_bytes() == named_kind.bare());
        let kind = match event.phase.bare() {
            b"C" => EventKind::Counter,
            b"i" => kind.filter(|kind| !kind.is_span()).unwrap_or(EventKind::Instant),
            _ if event.argument("op_type").is_text() => kind.unwrap_or(EventKind::Activity),
            _ => kind.unwrap_or(EventKind::Region),
        };
        let lane_of =
            (!named_kind.is_absent()).then(|| self.lanes.get(&(pid.into(), event.tid.bare().into()))).flatten();
        let tid = match kind {
            EventKind::DeviceWork => Threads::DEVICES,
            _ => lane_of.map_or(event.tid.bare(), |tid| tid),
        };
        let (track, timeline) = (reader.threads.track(reader.timeline, pid, tid)?, &mut *reader.timeline);
        let mut ns = if kind.is_span() { ns } else { ns.start..ns.start };
        if kind.is_span() && !named_kind.is_absent() && event.argument("status").bare() == b"open" {
            // It lasts for as long as its process was seen.
            let open_for = event.member("open_for").time_ns("open_for").map(|for_ns| ns.start + for_ns.max(0));
            timeline.extend(track, ns.start..open_for.unwrap_or(ns.end));
            ns.end = OPEN;
        }
        let mut item = timeline.item(track, kind, category, &event.name.text(), ns);
        item.placement = match event.member("placed").bare() {
            b"detached" => Placement::Detached,
            b"crossed" => Placement::Crossed,
            b"given" if kind.is_span() => Placement::Given,
            _ => Placement::Nested,
        };
        item.step = event.member("step").uint().map_or(StepTie::None, StepTie::Id);
        add_arguments(timeline, event, &mut item);
        if let (EventKind::Step, StepTie::Id(id)) = (kind, item.step) {
            let session = Some(event.member("session")).filter(|name| !name.is_absent());
            let session = session.map_or(0, |name| timeline.name(&name.text()));
            timeline.make_step(&mut item, id, session);
        } else if kind == EventKind::Step {
            item.kind = EventKind::Region;
        }
        timeline.push(&item)
    }

    pub(super) fn finish(mut self, reader: &mut Reader<'_>, path: &Path) {
        reader.make_parts_with(path, |pid| self.processes.remove(pid));
        for (track, ns) in self.gaps {
            let part = reader.timeline.tracks[track as usize].part;
            reader.timeline.parts[part].gaps_ns.push(ns);
        }
    }
}
