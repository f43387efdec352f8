//! A process: its identity, its name table and its files.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use steptrace_format::attribute::{self, Raw};
use steptrace_format::layout::{Anchor, LOCK_FILE, NAMES_FILE, PROCESS_FILE, ProcessHeader};
use steptrace_format::memory::cells;
use steptrace_format::names::{self, Mirror, Table};
use steptrace_format::reader::Image;
use steptrace_format::slot::{self, Saved};
use steptrace_format::text::{self, MAX_TEXT_BYTES};
use steptrace_format::{Category, key};

use super::{Clock, Site, SiteId, Thread, Value};

/// Who makes a recording. Processes are one run only if they share a [`run`](Self::run) or a lineage.
#[derive(Clone, Debug, Default)]
pub struct Process {
    program: String,
    host: String,
    run: Option<String>,
    rank: Option<u64>,
    ranks: Option<u64>,
    pid: Option<u64>,
    lineage: Vec<u64>,
    pub(super) clock: Clock,
    pub(super) started_ns: u64,
    pub(super) buffer_bytes: Option<u64>,
    pub(super) stops_when_full: bool,
    dies: bool,
    copied_ns: Option<u64>,
    sampling: Option<String>,
    restarts: Option<[u64; 2]>,
}

impl Process {
    /// A program named `synthetic` on the host `host`, which starts at time 0, never wraps and exits.
    pub fn new() -> Self {
        Self::default().program("synthetic").host("host")
    }

    /// Sets the program's name.
    pub fn program(self, program: &str) -> Self {
        Self { program: program.to_owned(), ..self }
    }

    /// Sets the host. Give all the processes of a host the same clock.
    pub fn host(self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self }
    }

    /// Sets the run id.
    pub fn run(self, run: &str) -> Self {
        Self { run: Some(run.to_owned()), ..self }
    }

    /// Sets the rank.
    pub fn rank(self, rank: u64) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// Sets how many ranks the launcher says that the job has.
    pub fn ranks(self, ranks: u64) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// Sets how often torchrun says that it has restarted the job.
    pub fn restarts(self, count: u64) -> Self {
        Self { restarts: Some([0, count]), ..self }
    }

    /// Sets the pid, which is otherwise 1000 plus the rank.
    pub fn pid(self, pid: u64) -> Self {
        Self { pid: Some(pid), ..self }
    }

    /// Sets the ids of this process, its parent, and so on up.
    pub fn lineage(self, lineage: &[u64]) -> Self {
        Self { lineage: lineage.to_vec(), ..self }
    }

    /// Sets the host's clocks.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Sets when recording starts.
    pub fn started_ns(self, started_ns: u64) -> Self {
        Self { started_ns, ..self }
    }

    /// Caps each ring, as `STEPTRACE_BUFFER` does.
    pub fn buffer_bytes(self, bytes: u64) -> Self {
        Self { buffer_bytes: Some(bytes), ..self }
    }

    /// As `STEPTRACE_WHEN_FULL=stop`.
    pub fn stops_when_full(self) -> Self {
        Self { stops_when_full: true, ..self }
    }

    /// Leaves no mark of a normal exit.
    pub fn dies(self) -> Self {
        Self { dies: true, ..self }
    }

    /// Is still running when its recording is copied, at this time.
    pub fn copied_at(self, at_ns: u64) -> Self {
        Self { copied_ns: Some(at_ns), dies: true, ..self }
    }

    /// Says which steps are recorded, as `STEPTRACE_SAMPLE` spells it. The caller leaves out the others.
    pub fn sampling(self, rule: &str) -> Self {
        Self { sampling: Some(rule.to_owned()), ..self }
    }

    /// Writes what `record` records to a new folder in `dir`, and returns that folder. The process
    /// ends at the latest time that was given.
    pub fn write(&self, dir: impl AsRef<Path>, record: impl FnOnce(&Recording)) -> PathBuf {
        let id = RandomState::new().hash_one(0);
        let folder = dir.as_ref().join(format!("synthetic-{id:016x}"));
        std::fs::create_dir_all(&folder).expect("the folder can be made");
        self.record(id, Some(folder.clone()), record);
        folder
    }

    /// The same, in memory. The recording's id is its pid, so the result is the same each time.
    pub fn image(&self, record: impl FnOnce(&Recording)) -> Image {
        self.record(self.given_pid(), None, record)
    }

    fn given_pid(&self) -> u64 {
        self.pid.unwrap_or(1000 + self.rank.unwrap_or(0))
    }

    fn record(&self, id: u64, folder: Option<PathBuf>, record: impl FnOnce(&Recording)) -> Image {
        let recording = Recording {
            image: RefCell::default(),
            process: self.clone(),
            id,
            folder,
            entries: RefCell::default(),
            ids: RefCell::default(),
            allotted: Cell::new(0),
            slots: RefCell::default(),
            rings: Cell::new(0),
            threads: Cell::new(0),
            steps: Cell::new(0),
            took_part: Cell::new(false),
            latest_ns: Cell::new(self.started_ns),
        };
        record(&recording);
        recording.finish()
    }
}

/// A recording that is being written.
pub struct Recording {
    pub(super) process: Process,
    pub(super) id: u64,
    /// Without a folder, the files go to `image`.
    folder: Option<PathBuf>,
    image: RefCell<Image>,
    entries: RefCell<Vec<u64>>,
    ids: RefCell<HashMap<(u8, Vec<u8>), u32>>,
    allotted: Cell<u64>,
    slots: RefCell<Vec<[u64; slot::WORDS]>>,
    pub(super) rings: Cell<u64>,
    pub(super) threads: Cell<u32>,
    pub(super) steps: Cell<u64>,
    pub(super) took_part: Cell<bool>,
    latest_ns: Cell<u64>,
}

struct NoMirror;

impl Mirror for NoMirror {
    fn reserve(&self, _: std::ops::Range<usize>) -> Option<()> {
        None
    }

    fn keep(&self, _: std::ops::Range<usize>) -> Option<()> {
        None
    }
}

impl Recording {
    /// Starts a thread with a new ring. The ring is in memory until the thread is dropped.
    pub fn thread(&self, name: &str) -> Thread<'_> {
        Thread::new(self, name)
    }

    /// The host's clocks.
    pub fn clock(&self) -> &Clock {
        &self.process.clock
    }

    /// Keeps the process alive until at least this time.
    pub fn live_until(&self, at_ns: u64) {
        self.latest_ns.set(self.latest_ns.get().max(at_ns));
    }

    fn entry(&self, kind: u8, bytes: &[u8]) -> Option<u32> {
        let (mut ids, content) = (self.ids.borrow_mut(), (kind, bytes.to_vec()));
        if let Some(&id) = ids.get(&content) {
            return Some(id);
        }
        let mut entries = self.entries.borrow_mut();
        entries.resize(self.allotted.get() as usize + bytes.len() / 8 + 3 * names::UNIT_WORDS, 0);
        let table =
            Table { entries: cells(&mut entries), index: &[], allotted: &self.allotted, mirrored: &Cell::new(0) };
        let id = table.insert(names::header(kind, bytes), bytes, names::MAX_WORDS, &NoMirror)?;
        ids.insert(content, id);
        Some(id)
    }

    fn try_intern(&self, text: &str) -> Option<u32> {
        let mut buffer = [0; MAX_TEXT_BYTES];
        let text = if text.len() > MAX_TEXT_BYTES { text::cut(text.as_bytes(), &mut buffer) } else { text };
        self.entry(names::TEXT, text.as_bytes())
    }

    /// The id of a text, for [`Value::Name`].
    pub fn intern(&self, text: &str) -> u32 {
        self.try_intern(text).expect("the name table has room")
    }

    /// The key of the field with this name.
    pub fn field(&self, name: &str) -> u32 {
        key::NAMED_FIELD + self.intern(name)
    }

    fn attribute_entry(&self, kind: u8, attributes: &[(u32, Value<'_>)]) -> u32 {
        let mut words = [0; 512];
        self.entry(kind, bytemuck::cast_slice(self.encode(attributes, &mut words))).expect("the name table has room")
    }

    /// Puts a site in the name table.
    pub fn site(&self, site: Site<'_>) -> SiteId {
        let mut attributes = vec![
            (key::KIND, Value::Uint(site.kind as u64)),
            (key::CATEGORY, Value::Uint(site.category as u64)),
            (key::LEVEL, Value::Uint(site.level.into())),
        ];
        attributes.extend(site.name.map(|name| (key::NAME, name.into())));
        attributes.extend(site.op_type.map(|op_type| (key::OP_TYPE, op_type.into())));
        attributes.extend(site.fields.iter().map(|&name| (key::FIELD_NAME, name.into())));
        attributes.extend(site.attributes);
        SiteId { id: self.attribute_entry(names::SITE, &attributes), kind: site.kind }
    }

    /// Notes a change of settings, such as `key::FILTER`.
    pub fn note(&self, at_ns: u64, key: u32, text: &str) {
        let noted_at = self.clock().anchor(at_ns).monotonic_ns;
        self.attribute_entry(names::NOTE, &[(key::NOTED_AT, noted_at.into()), (key, text.into())]);
    }

    #[inline]
    pub(super) fn raw<'a>(&self, value: Value<'a>) -> Raw<'a> {
        match value {
            Value::Uint(value) => Raw::Uint(value),
            Value::Int(value) => Raw::Int(value),
            Value::Float(value) => Raw::Float(value),
            Value::Bool(value) => Raw::Bool(value),
            Value::Text(text) => self.try_intern(text).map_or(Raw::Text(text.as_bytes()), Raw::Name),
            Value::Inline(text) => Raw::Text(text.as_bytes()),
            Value::Name(id) => Raw::Name(id),
            Value::Ticks(at_ns) => Raw::Ticks(self.clock().ticks(at_ns)),
            Value::Unix(at_ns) => Raw::Uint(self.clock().unix_ns(at_ns)),
            Value::Ints(items) => Raw::Ints(items),
            Value::Uints(items) => Raw::Uints(items),
        }
    }

    pub(super) fn encode<'a>(&self, attributes: &[(u32, Value<'_>)], out: &'a mut [u64]) -> &'a [u64] {
        let length = attribute::fit(out, |encoder, limit, whole| {
            attributes.iter().try_for_each(|&(key, value)| {
                encoder.raw(key, self.raw(value), limit)?;
                *whole = encoder.used();
                Some(())
            })
        });
        &out[..length]
    }

    pub(super) fn claim_slot(&self, saved: &Saved) -> Option<usize> {
        let mut slots = self.slots.borrow_mut();
        slots.iter_mut().position(|free| slot::claim(cells(free), saved)).or_else(|| {
            let index = Some(slots.len()).filter(|&index| index < ProcessHeader::MAX_SLOTS)?;
            slots.push([0; slot::WORDS]);
            slot::claim(cells(&mut slots[index]), saved).then_some(index)
        })
    }

    pub(super) fn with_slot(&self, index: usize, work: impl FnOnce(&[Cell<u64>])) {
        work(cells(&mut self.slots.borrow_mut()[index]));
    }

    pub(super) fn write_file(&self, name: &str, words: impl IntoIterator<Item = u64>) {
        let Some(folder) = &self.folder else {
            let (mut image, words) = (self.image.borrow_mut(), words.into_iter().collect());
            return match name {
                PROCESS_FILE => image.process = words,
                NAMES_FILE => image.names = words,
                LOCK_FILE => {}
                _ => image.rings.push(words),
            };
        };
        let written = std::fs::File::create(folder.join(name)).and_then(|file| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            words.into_iter().try_for_each(|word| out.write_all(&word.to_le_bytes()))?;
            out.flush()
        });
        written.unwrap_or_else(|error| panic!("cannot write {name} in {}: {error}", folder.display()));
    }

    pub(super) fn pid(&self) -> u64 {
        self.process.given_pid()
    }

    fn finish(self) -> Image {
        let process = &self.process;
        let mut attributes = vec![
            (key::PROGRAM, Value::Inline(&process.program)),
            (key::PID, self.pid().into()),
            (key::HOST, Value::Inline(&process.host)),
            (key::BOOT_ID, Value::Inline(&process.host)),
            (key::LINEAGE, Value::Uints(&process.lineage)),
            (key::CLOCK, Value::Inline("counter")),
        ];
        attributes.extend(process.run.as_deref().map(|run| (key::RUN, Value::Inline(run))));
        attributes.extend(process.rank.map(|rank| (key::RANK, rank.into())));
        attributes.extend(process.ranks.map(|ranks| (key::SIZE, ranks.into())));
        attributes.extend(process.sampling.as_deref().map(|rule| (key::SAMPLING, Value::Inline(rule))));
        attributes.extend(process.restarts.as_ref().map(|counts| (key::RESTARTS, Value::Uints(counts))));
        attributes.extend(Category::ALL.iter().map(|category| (key::CATEGORY_NAME, Value::Inline(category.as_str()))));
        let mut start = vec![0; ProcessHeader::SLOTS_AT];
        let (fixed, description) = start.split_at_mut(ProcessHeader::WORDS);
        let length = self.encode(&attributes, description).len();
        let header = ProcessHeader {
            exited: if process.dies { Anchor::default() } else { process.clock.anchor(self.latest_ns.get()) },
            copied: process.copied_ns.map_or_else(Anchor::default, |at_ns| process.clock.anchor(at_ns)),
            rings: self.rings.get(),
            took_part: self.took_part.get().into(),
            slots_ran_out: (self.slots.borrow().len() == ProcessHeader::MAX_SLOTS).into(),
            ..ProcessHeader::new(self.id, process.clock.anchor(process.started_ns), length)
        };
        fixed.copy_from_slice(&header.words());
        self.write_file(PROCESS_FILE, start.into_iter().chain(self.slots.take().into_iter().flatten()));
        self.write_file(NAMES_FILE, self.entries.take());
        self.write_file(LOCK_FILE, []);
        self.image.take()
    }
}
