//! Chrome's JSON trace format, and two dialects that say more in it: PyTorch's profiler's, and our own export.

mod event;
mod fields;
mod general;
mod json;
mod kineto;
mod own;
mod stream;
mod threads;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use self::event::Event;
use self::general::Unended;
use self::json::Json;
use self::kineto::Kineto;
use self::own::Own;
use self::stream::{Stream, Visitor};
use self::threads::Threads;
use crate::error::{Error, Result};
use crate::timeline::{MOST_NS, Timeline, Whole};

enum Dialect {
    General,
    Kineto(Box<Kineto>),
    Own(Own),
}

/// What is known of the file that is being read, whatever its dialect.
struct Reader<'a> {
    timeline: &'a mut Timeline,
    threads: Threads,
    unended: Unended,
    header: Header,
    /// How many events were left out or mended, by the rest of a sentence that says so.
    flaws: BTreeMap<&'static str, u64>,
}

/// What the members beside the events say. They can come before or after those.
#[derive(Default)]
struct Header {
    origin_ns: i64,
    rank: Option<u64>,
    ranks: Option<u64>,
    host: Option<String>,
}

struct Dispatch<'a>(Reader<'a>, Dialect);

impl Reader<'_> {
    fn count(&mut self, flaw: &'static str) {
        *self.flaws.entry(flaw).or_default() += 1;
    }
}

impl Visitor for Dispatch<'_> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let Self(reader, dialect) = self;
        if let Dialect::General = dialect {
            if own::is_signature(event) {
                *dialect = Dialect::Own(Own::default());
            } else if kineto::is_signature(event) {
                *dialect = Dialect::Kineto(Box::default());
            }
        }
        match dialect {
            Dialect::General => reader.event(event),
            Dialect::Kineto(kineto) => kineto.event(reader, event),
            Dialect::Own(own) => own.event(reader, event),
        }
    }

    fn member(&mut self, key: &[u8], value: Json<'_>) {
        let Self(Reader { header, .. }, dialect) = self;
        let origin_ns = match key {
            b"baseTimeNanoseconds" => value.int(),
            b"beginningOfTime" => value.time_ns("").ok(),
            b"otherData" => value.get("origin_unix_ns").int(),
            b"viztracer_metadata" => value.get("baseTimeNanoseconds").int(),
            _ => None,
        };
        header.origin_ns = origin_ns.filter(|ns| (0..=MOST_NS).contains(ns)).unwrap_or(header.origin_ns);
        match key {
            b"distributedInfo" => {
                (header.rank, header.ranks) = (value.get("rank").uint(), value.get("world_size").uint())
            }
            b"host_name" => header.host = Some(value.text().into_owned()).filter(|host| !host.is_empty()),
            // Other profilers' versions are texts.
            b"schemaVersion" if !value.is_text() && matches!(dialect, Dialect::General) => {
                *dialect = Dialect::Kineto(Box::default());
            }
            _ => {}
        }
    }
}

pub(crate) fn read(path: &Path, input: impl Read, timeline: &mut Timeline) -> Result<()> {
    let (threads, unended, header, flaws) = Default::default();
    let mut dispatch = Dispatch(Reader { timeline, threads, unended, header, flaws }, Dialect::General);
    let mut stream = Stream::new(input);
    let cut_at = stream.read(&mut dispatch)?;
    if !stream.has_events {
        return Err(match cut_at {
            Some(offset) => Error::new("it ends before its events begin").at(offset),
            None => Error::new("it is JSON, but has no `traceEvents`"),
        });
    }
    let Dispatch(mut reader, dialect) = dispatch;
    reader.leave_open()?;
    let mut whole = Whole { origin_ns: reader.header.origin_ns, ..Whole::default() };
    match dialect {
        Dialect::General => reader.make_parts(path),
        Dialect::Kineto(kineto) => whole.launches = kineto.finish(&mut reader),
        Dialect::Own(own) => own.finish(&mut reader, path),
    }
    let Reader { timeline, flaws, .. } = reader;
    cut_at.inspect(|offset| {
        timeline.note(path, format_args!("it is cut short at byte {offset}; the events before that are read"))
    });
    for (flaw, count) in flaws {
        timeline.note(path, format_args!("{flaw}: {count}"));
    }
    timeline.end_file(path, whole)
}

/// Whether a JSON file is worth reading as a trace. One that is not well formed from the start is taken for none.
pub(crate) fn may_be_trace(input: impl Read) -> bool {
    /// Stops at the first event, and says whether that has a phase.
    struct FirstEvent(bool);

    impl Visitor for FirstEvent {
        fn event(&mut self, event: &Event<'_>) -> Result<()> {
            self.0 |= !event.phase.is_absent();
            Err(Error::new("enough"))
        }

        fn member(&mut self, key: &[u8], _: Json<'_>) {
            self.0 |= key == b"deviceProperties";
        }
    }

    let mut first = FirstEvent(false);
    let _ = Stream::new(input).read(&mut first);
    first.0
}
