//! A recording that is being written: its name table, its slots for detached spans, and its files.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use steptrace_format::attribute::{self, Raw};
use steptrace_format::key;
use steptrace_format::layout::{Anchor, LOCK_FILE, NAMES_FILE, PROCESS_FILE, ProcessHeader};
use steptrace_format::memory::cells;
use steptrace_format::names::{self, Mirror, Table};
use steptrace_format::slot::{self, Saved};
use steptrace_format::text::{self, MAX_TEXT_BYTES};

use crate::destination::Storage;
use crate::{Clocks, Image, Process, Site, SiteId, Thread, Value};

/// A recording that is being written. If it is dropped before it is [finished](Self::finish), its folder is removed.
pub struct Recording {
    pub(super) process: Process,
    pub(super) id: u64,
    pub(super) started_ns: u64,
    pub(super) storage: Storage,
    image: RefCell<Image>,
    first_error: RefCell<Option<io::Error>>,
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
    pub(super) fn new(process: Process, id: u64, started_ns: u64, storage: Storage) -> Self {
        Self {
            image: RefCell::default(),
            process,
            id,
            started_ns,
            storage,
            first_error: RefCell::default(),
            entries: RefCell::default(),
            ids: RefCell::default(),
            allotted: Cell::new(0),
            slots: RefCell::default(),
            rings: Cell::new(0),
            threads: Cell::new(0),
            steps: Cell::new(0),
            took_part: Cell::new(false),
            latest_ns: Cell::new(started_ns),
        }
    }

    #[cold]
    pub(super) fn fail(&self, kind: io::ErrorKind, message: String) {
        self.first_error.borrow_mut().get_or_insert_with(|| io::Error::new(kind, message));
    }

    pub(super) fn fail_on(&self, result: io::Result<()>) {
        if let Err(error) = result {
            self.first_error.borrow_mut().get_or_insert(error);
        }
    }

    fn or_fail_as_full(&self, id: Option<u32>) -> u32 {
        id.unwrap_or_else(|| {
            self.fail(io::ErrorKind::InvalidInput, "the recording has more names than its table holds".to_owned());
            0
        })
    }

    /// Starts a thread with a new ring. Unless it is streamed, the ring is in memory until the thread is dropped.
    pub fn thread(&self, name: &str) -> Thread<'_> {
        Thread::new(self, name)
    }

    /// The host's clocks.
    pub fn clock(&self) -> &dyn Clocks {
        &*self.process.clock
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
        self.or_fail_as_full(self.try_intern(text))
    }

    /// The key of the field with this name.
    pub fn field(&self, name: &str) -> u32 {
        key::NAMED_FIELD + self.intern(name)
    }

    fn attribute_entry(&self, kind: u8, attributes: &[(u32, Value<'_>)]) -> u32 {
        let mut words = [0; 512];
        self.or_fail_as_full(self.entry(kind, bytemuck::cast_slice(self.encode(attributes, &mut words))))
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
        let Storage::Folder(folder) = &self.storage else {
            let (mut image, words) = (self.image.borrow_mut(), words.into_iter().collect());
            return match name {
                PROCESS_FILE => image.process = words,
                NAMES_FILE => image.names = words,
                LOCK_FILE => {}
                _ => image.rings.push(words),
            };
        };
        let written = fs::File::create(folder.join(name)).and_then(|file| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            words.into_iter().try_for_each(|word| out.write_all(&word.to_le_bytes()))?;
            out.flush()
        });
        if let Err(error) = written {
            self.fail(error.kind(), format!("cannot write {}: {error}", folder.join(name).display()));
        }
    }

    /// Ends the process at the latest time that was given, and returns its folder. That of a stream is empty.
    ///
    /// # Errors
    ///
    /// If a file could not be written, a thread went back in time, or there were too many names. The folder is removed.
    pub fn finish(mut self) -> io::Result<PathBuf> {
        let Image { process, names, .. } = self.write_tables()?;
        match std::mem::replace(&mut self.storage, Storage::Image) {
            Storage::Folder(folder) => Ok(folder),
            Storage::Stream(destination) => destination.borrow_mut().process(&process, &names).map(|()| PathBuf::new()),
            Storage::Image => Ok(PathBuf::new()),
        }
    }

    /// Returns the files that have no folder to go to.
    pub(super) fn write_tables(&self) -> io::Result<Image> {
        let process = &self.process;
        let mut start = vec![0; ProcessHeader::SLOTS_AT];
        let (fixed, description) = start.split_at_mut(ProcessHeader::WORDS);
        let length = self.encode(&process.description(), description).len();
        let header = ProcessHeader {
            exited: if process.dies { Anchor::default() } else { process.clock.anchor(self.latest_ns.get()) },
            copied: process.copied_ns.map_or_else(Anchor::default, |at_ns| process.clock.anchor(at_ns)),
            rings: self.rings.get(),
            took_part: if process.is_helper { 2 } else { self.took_part.get().into() },
            slots_ran_out: (self.slots.borrow().len() == ProcessHeader::MAX_SLOTS).into(),
            ..ProcessHeader::new(self.id, process.clock.anchor(self.started_ns), length)
        };
        fixed.copy_from_slice(&header.words());
        self.write_file(NAMES_FILE, self.entries.take());
        self.write_file(LOCK_FILE, []);
        self.write_file(PROCESS_FILE, start.into_iter().chain(self.slots.take().into_iter().flatten()));
        self.first_error.take().map_or_else(|| Ok(self.image.take()), Err)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Storage::Folder(folder) = &self.storage {
            let _ = fs::remove_dir_all(folder);
        }
    }
}
