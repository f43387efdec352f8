//! Imports traces, and looks at what the decoder then gives.

mod bad_input;
mod chrome;
mod kineto;
mod runs;
mod tensorflow;

use std::collections::BTreeMap;
use std::path::Path;

use steptrace_decode::{Catalog, Category, Context, Event, EventKind, Point, Run, Selection, Sink, Span, Status, key};
use steptrace_import::{Error, Sources};

/// One event. Times are nanoseconds from the start of its run.
#[derive(Clone, Debug, PartialEq)]
struct Found {
    name: String,
    kind: EventKind,
    category: Category,
    rank: Option<u64>,
    thread: String,
    step: Option<u64>,
    start_ns: u64,
    duration_ns: u64,
    self_ns: u64,
    is_open: bool,
    /// Its fields and its well-known attributes, as text.
    facts: BTreeMap<String, String>,
}

impl Found {
    fn fact(&self, name: &str) -> Option<&str> {
        self.facts.get(name).map(String::as_str)
    }
}

struct Events(Vec<Found>);

impl Events {
    fn add(&mut self, event: &Event<'_>, self_ns: u64, is_open: bool) {
        let known = event.attributes().filter_map(|(key, value)| Some((key::name(key)?, value)));
        let facts = known.chain(event.fields()).map(|(name, value)| (name.to_owned(), value.to_string())).collect();
        self.0.push(Found {
            name: event.name().to_owned(),
            kind: event.kind(),
            category: event.category(),
            rank: event.process().description().rank,
            thread: event.thread().name.to_owned(),
            step: event.step_id(),
            start_ns: event.start_ns(),
            duration_ns: event.end_ns() - event.start_ns(),
            self_ns,
            is_open,
            facts,
        });
    }
}

impl Sink for Events {
    fn span(&mut self, span: &Span<'_>) {
        self.add(span, span.self_ns(), span.status() == Status::Open);
    }

    fn point(&mut self, point: &Point<'_>) {
        self.add(point, 0, false);
    }
}

struct Imported {
    catalog: Catalog,
    /// The newest.
    run: Run,
    origin_ns: u64,
    /// By start.
    events: Vec<Found>,
    notes: Vec<String>,
}

impl Imported {
    #[track_caller]
    fn get(&self, name: &str) -> &Found {
        let found = self.all(name);
        assert_eq!(found.len(), 1, "{name} in {:#?}", self.events);
        found[0]
    }

    fn all(&self, name: &str) -> Vec<&Found> {
        self.events.iter().filter(|event| event.name == name).collect()
    }

    /// The name, the start, the duration and the self time of each event, in microseconds.
    fn shapes(&self) -> Vec<(&str, u64, u64, u64)> {
        let us = |ns| ns / 1000;
        self.events.iter().map(|it| (&*it.name, us(it.start_ns), us(it.duration_ns), us(it.self_ns))).collect()
    }
}

fn import_paths(paths: &[impl AsRef<Path>]) -> Imported {
    let sources = Sources::new(paths, &Context::default()).unwrap();
    let catalog = Catalog::open(sources.paths()).unwrap();
    let (run, mut found) = (catalog.load_newest(), Events(Vec::new()));
    let report = run.decode(&Selection::default(), &mut found);
    assert_eq!((report.damaged, report.events.overwritten, report.events.dropped), (0, 0, 0), "{:?}", report.damage);
    let origin_ns = found.0.iter().map(|event| event.start_ns).min().unwrap();
    found.0.iter_mut().for_each(|event| event.start_ns -= origin_ns);
    found.0.sort_by_key(|event| (event.start_ns, !event.duration_ns, event.name.clone()));
    Imported { catalog, run, origin_ns, events: found.0, notes: sources.notes().to_vec() }
}

/// Imports a folder of files with these names and contents.
fn import_files(files: &[(&str, impl AsRef<[u8]>)]) -> Imported {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(dir.path().join(name), content).unwrap());
    import_paths(&[&dir])
}

fn import(content: impl AsRef<[u8]>) -> Imported {
    import_files(&[("trace.json", content)])
}

fn refusal(content: impl AsRef<[u8]>) -> Error {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("trace.json"), content).unwrap();
    steptrace_import::import(&[dir.path().join("trace.json")], &Context::default(), std::io::sink()).unwrap_err()
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut out, content.as_ref()).unwrap();
    out.finish().unwrap()
}

/// A complete event of thread 1 in process 1.
fn complete(name: &str, ts: impl std::fmt::Display, dur: impl std::fmt::Display) -> String {
    format!(r#"{{"ph":"X","name":"{name}","pid":1,"tid":1,"ts":{ts},"dur":{dur}}}"#)
}

fn array(events: &[impl AsRef<str>]) -> String {
    format!("[{}]", events.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(",\n"))
}
