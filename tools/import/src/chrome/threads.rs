//! The processes and threads of one file. Their ids can be numbers or texts, and their names can come last.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::Reader;
use super::event::Event;
use super::json::unescape;
use crate::error::{Error, Result};
use crate::timeline::{Identity, Timeline};

/// Real ids are short, and each is kept.
const MOST_ID_BYTES: usize = 1024;
/// Names for more threads than a timeline can have are left out.
const MOST_NAMES: usize = 1 << 18;

/// A pid and a tid, as they are spelled.
pub(super) type ThreadKey = (Box<[u8]>, Box<[u8]>);

#[derive(Default)]
pub(super) struct Threads {
    /// In the order in which they came, with their tracks.
    pub(super) all: Vec<(ThreadKey, u32)>,
    places: FxHashMap<ThreadKey, usize>,
    /// The place of the latest event's thread.
    latest: usize,
    thread_names: FxHashMap<ThreadKey, String>,
    process_names: FxHashMap<Box<[u8]>, String>,
}

pub(super) fn number<T: std::str::FromStr>(id: &[u8]) -> Option<T> {
    str::from_utf8(id).ok()?.parse().ok()
}

impl Threads {
    /// Stands in the place of a tid for the track that reports a process's device work. JSON cannot spell it.
    pub(super) const DEVICES: &[u8] = b"\0";

    #[inline]
    pub(super) fn track(&mut self, timeline: &mut Timeline, pid: &[u8], tid: &[u8]) -> Result<u32> {
        match self.all.get(self.latest) {
            Some((key, track)) if (&*key.0, &*key.1) == (pid, tid) => Ok(*track),
            _ => self.change(timeline, pid, tid),
        }
    }

    fn change(&mut self, timeline: &mut Timeline, pid: &[u8], tid: &[u8]) -> Result<u32> {
        if pid.len().max(tid.len()) > MOST_ID_BYTES {
            return Err(Error::new("this event's `pid` or `tid` is longer than 1,024 bytes, which is the limit"));
        }
        let key = (pid.into(), tid.into());
        self.latest = self.places.get(&key).copied().unwrap_or(self.all.len());
        if self.latest == self.all.len() {
            // Some tools print a pthread's address, or a part of it with a sign.
            let os_id = number::<i128>(tid).map(|id| id as u32).or((tid == Self::DEVICES).then_some(0));
            let name = match tid {
                Self::DEVICES => "device work".into(),
                _ if os_id.is_some() => "".into(),
                _ => unescape(tid),
            };
            self.all.push((key.clone(), timeline.add_track(&name, os_id)?));
            self.places.insert(key, self.latest);
        }
        Ok(self.all[self.latest].1)
    }

    /// Takes a metadata event.
    pub(super) fn describe(&mut self, event: &Event<'_>) {
        let (pid, tid, name) = (event.pid.bare(), event.tid.bare(), event.argument("name").text());
        let name = name[..name.floor_char_boundary(MOST_ID_BYTES)].trim().to_owned();
        if self.thread_names.len() + self.process_names.len() < MOST_NAMES && pid.len().max(tid.len()) <= MOST_ID_BYTES
        {
            match event.name.bare() {
                b"process_name" => drop(self.process_names.insert(pid.into(), name)),
                b"thread_name" => drop(self.thread_names.insert((pid.into(), tid.into()), name)),
                _ => {}
            }
        }
    }

    pub(super) fn process_name(&self, pid: &[u8]) -> Option<&str> {
        self.process_names.get(pid).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Names the tracks, and has `part_of` give the part of each pid.
    pub(super) fn finish(&self, timeline: &mut Timeline, mut part_of: impl FnMut(&mut Timeline, &[u8]) -> usize) {
        let mut parts = FxHashMap::default();
        for (key, track) in &self.all {
            let part = *parts.entry(&key.0).or_insert_with(|| part_of(timeline, &key.0));
            let track = &mut timeline.tracks[*track as usize];
            track.part = part;
            // Kineto writes `thread 7 (python)`, and our export `thread 7` for one without a name.
            let Some(name) = self.thread_names.get(key) else { continue };
            let after_id = name.strip_prefix("thread ").and_then(|rest| rest.strip_prefix(&*unescape(&key.1)));
            let own = |rest| {
                Some(rest).filter(|rest: &&str| rest.is_empty()).or_else(|| rest.strip_prefix(" (")?.strip_suffix(')'))
            };
            after_id.and_then(own).unwrap_or(name).clone_into(&mut track.name);
        }
    }
}

impl Reader<'_> {
    #[inline]
    pub(super) fn track_of(&mut self, event: &Event<'_>) -> Result<u32> {
        self.threads.track(self.timeline, event.pid.bare(), event.tid.bare())
    }

    /// Makes a part of each pid.
    pub(super) fn make_parts(&mut self, path: &Path) {
        self.make_parts_with(path, |_| None);
    }

    /// The same, but `known` can tell who has a pid.
    pub(super) fn make_parts_with(&mut self, path: &Path, mut known: impl FnMut(&[u8]) -> Option<Identity>) {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let Self { threads, header, timeline, .. } = self;
        let is_alone = threads.all.iter().all(|(key, _)| key.0 == threads.all[0].0.0);
        let mut made_up_pids = 1 << 22..;
        threads.finish(timeline, |timeline, pid| {
            let unnamed = match number::<i64>(pid) {
                None if !pid.is_empty() => unescape(pid),
                _ => file_name.split('.').next().unwrap_or("").into(),
            };
            let (rank, ranks) = if is_alone { (header.rank, header.ranks) } else { (None, None) };
            timeline.add_part(known(pid).unwrap_or_else(|| Identity {
                program: threads.process_name(pid).unwrap_or(&unnamed).to_owned(),
                host: header.host.clone(),
                pid: number(pid).or_else(|| made_up_pids.next()).unwrap_or(0),
                rank,
                ranks,
                ..Identity::default()
            }))
        });
    }
}
