//! One event as `steptrace events` lists it.

use rustc_hash::FxHashMap;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use steptrace_decode::{Event, Flags, Status, Value, key};

use crate::json;

/// An event, which serializes to one flat object with its `options` and `fields`.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a>(pub Event<'a>);

/// The options that say what an event waits for, where it ran or how it ended.
const OPTIONS: [u32; 16] = {
    use key::*;
    [FROM, TO, ID, GROUP, SEQ, SIZE, RANK, BYTES, VALUE, FAILED, PANICKED, CANCELLED, BUSY, DEVICE, STREAM, CORRELATION]
};

/// An option's value in JSON, where ids are strings.
pub(crate) fn option_json(name: &str, value: Value<'_>) -> serde_json::Value {
    if matches!(name, "id" | "seq" | "correlation") { value.to_string().into() } else { json::value(value) }
}

impl<'a> Listed<'a> {
    /// The options of its macro that it has, under their names.
    pub fn options(self) -> impl Iterator<Item = (&'static str, Value<'a>)> {
        OPTIONS.into_iter().filter_map(move |number| Some((key::name(number)?, self.0.attribute(number)?)))
    }

    /// Its fields, each with its latest value.
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let latest = || self.0.fields().enumerate().map(|(at, (name, _))| (name, at)).collect::<FxHashMap<_, _>>();
        let latest = self.0.flags().contains(Flags::MAY_REPEAT_FIELD).then(latest);
        let counts = move |(at, (name, _)): &(usize, (&str, _))| latest.as_ref().is_none_or(|it| it[name] == *at);
        self.0.fields().enumerate().filter(counts).map(|(_, field)| field)
    }

    /// How much of it is known, as the exports spell it. A point has no status.
    pub fn status(self) -> Option<&'static str> {
        Some(match self.0.as_span()?.status() {
            Status::Complete => "complete",
            Status::Open => "open",
            Status::EndClipped => "end_clipped",
            _ => "start_clipped",
        })
    }
}

/// Serializes as what a function gives, so that a line takes no memory of its own.
struct Object<F>(F);

impl<F: Fn() -> I, I: Iterator<Item = (K, serde_json::Value)>, K: Serialize> Serialize for Object<F> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0())
    }
}

#[derive(Serialize)]
struct Text<T: std::fmt::Display>(#[serde(serialize_with = "json::text")] T);

#[derive(Serialize)]
struct Hex(#[serde(serialize_with = "json::hex")] u64);

impl Serialize for Listed<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (event, mut out) = (self.0, out.serialize_struct("Event", 21)?);
        let (span, step, thread, process) = (event.as_span(), event.step(), event.thread(), event.process());
        out.serialize_field("start_unix_ns", &Text(event.start_ns()))?;
        out.serialize_field("duration_ns", &span.as_ref().map(|span| span.duration_ns()))?;
        out.serialize_field("self_ns", &span.as_ref().map(|span| span.self_ns()))?;
        out.serialize_field("name", event.name())?;
        out.serialize_field("op_type", &event.op_type())?;
        out.serialize_field("kind", event.kind().as_str())?;
        out.serialize_field("category", event.category().as_str())?;
        out.serialize_field("status", &self.status())?;
        out.serialize_field("step", &step.map(|step| Text(step.id)))?;
        out.serialize_field("session", &step.and_then(|step| step.session))?;
        out.serialize_field("fields", &Object(|| self.fields().map(|(name, value)| (name, json::value(value)))))?;
        out.serialize_field("options", &Object(|| self.options().map(|(name, it)| (name, option_json(name, it)))))?;
        out.serialize_field("span", &span.map(|span| Text(span.id().number())))?;
        out.serialize_field("parent", &event.parent().map(|parent| Text(parent.number())))?;
        out.serialize_field("thread", thread.name)?;
        out.serialize_field("tid", &thread.os_id)?;
        let process = process.description();
        out.serialize_field("process", &Hex(process.id))?;
        out.serialize_field("program", &process.program)?;
        out.serialize_field("pid", &process.pid)?;
        out.serialize_field("rank", &process.rank)?;
        out.serialize_field("host", &process.host)?;
        out.end()
    }
}
