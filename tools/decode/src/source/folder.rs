//! A process's folder.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use steptrace_folder::ring_files;
use steptrace_folder::{Head, Life, Witness, life};
use steptrace_format::layout::{Anchor, BlockHeader, NAMES_FILE, PROCESS_FILE, ProcessHeader, RingHeader};
use steptrace_format::reader::{self, Image, Original};
use steptrace_format::{names, slot, word_of};

use super::file::WordFile;
use super::ring_index::{Indexer, Located, anchors_inside};
use super::{Block, Contents, Segment, Store};
use crate::description::{Description, State};
use crate::error::{DamageLog, Error, ErrorCause};

const PROCESS_WORDS_LIMIT: usize = ProcessHeader::SLOTS_AT + reader::SLOTS_LIMIT as usize * slot::WORDS;

fn ring_headers(folder: &Path) -> impl Iterator<Item = (WordFile, RingHeader)> {
    ring_files(folder).into_iter().filter_map(|(_, path)| {
        let file = WordFile::open(&path).ok()?;
        reader::read_header(&file).map(|header| (file, header))
    })
}

/// Whether more may yet be written to the files of this process.
pub(crate) fn may_grow(process: &Description) -> bool {
    !process.is_out_of_reach() && life(&process.path) != Life::Ended
}

/// Reads a `process` file up to `limit`, after [`life`] has been asked: a process that exits in between
/// must not seem to have died. If it cannot be known whether it has, the words say so, for archives too.
pub(super) fn read_process(folder: &Path, life: Life, limit: usize) -> std::io::Result<Vec<u64>> {
    let is_unknown = match life {
        Life::Running => false,
        Life::Ended => Head::read(folder).is_ok_and(|head| head.is_copy() && head.witness() != Witness::SawTheEnd),
        Life::Unknown => true,
    };
    let mut words = WordFile::open(&folder.join(PROCESS_FILE))?.read_start(limit);
    if let Some(word) = words.get_mut(word_of!(ProcessHeader, fate_unknown)) {
        *word = is_unknown.into();
    }
    Ok(words)
}

/// Describes the process whose folder this is. Returns `None` if it is no process's folder.
pub(crate) fn describe(folder: &Path) -> Result<Option<Description>, Error> {
    let life = life(folder);
    let words = match read_process(folder, life, ProcessHeader::SLOTS_AT) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            return Err(Error::io(&folder.join(PROCESS_FILE), error));
        }
        read => read.unwrap_or_default(),
    };
    match Description::parse(folder, &words, life == Life::Running) {
        // Rings decode without the `process` file.
        Err(error) if matches!(error.cause(), ErrorCause::Foreign) => {
            Ok(ring_headers(folder).next().map(|(_, ring)| {
                let (program, started_ns) = (crate::names::UNKNOWN.to_owned(), last_activity_ns(folder));
                Description {
                    id: ring.recording,
                    path: folder.to_owned(),
                    program,
                    started_ns,
                    ..Description::default()
                }
            }))
        }
        described => described.map(super::relocated::follow).map(Some),
    }
}

/// The Unix time of the newest anchor in the folder's rings. Events follow it by at most a second.
pub(crate) fn last_activity_ns(folder: &Path) -> u64 {
    let newest = |(file, header): (WordFile, RingHeader)| {
        let mut block = vec![0; file.words().min(header.block_words as usize)];
        let used = reader::copy_block(&file, &header, header.newest, &mut block).ok()?;
        let anchor = anchors_inside(&block[..used], None).last().or(Some(BlockHeader::from_words(&block)?.anchor));
        anchor.map(|anchor| anchor.unix_ns)
    };
    ring_headers(folder).filter_map(newest).max().unwrap_or(0)
}

/// The Unix time of the last event in the rings of a process.
pub(crate) fn last_event_ns(process: &Description) -> Option<u64> {
    let last = |(file, header): (WordFile, RingHeader)| {
        let mut block = vec![0; file.words().min(header.block_words as usize)];
        let used = reader::copy_block(&file, &header, header.newest, &mut block).ok()?;
        super::signs::last_event_ns(&block[..used], process.header.started)
    };
    ring_headers(&process.path).filter_map(last).max()
}

/// The Unix time.
pub(crate) fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// The rings of a running process. One that is still being made has lost nothing, and is left out.
pub(crate) fn live_rings(folder: &Path) -> impl Iterator<Item = (WordFile, RingHeader)> {
    ring_headers(folder).filter(|(file, header)| file.words() >= header.block_at(1))
}

/// The folder of a running process.
pub(crate) struct Live<'a>(pub(crate) &'a Path);

impl Original for Live<'_> {
    fn rings(&self, since_ns: u64) -> impl Iterator<Item = Option<Vec<u64>>> {
        live_rings(self.0).map(move |(file, _)| reader::copy_ring(&file, since_ns))
    }

    fn process(&self, rings: usize) -> Vec<u64> {
        let now = Anchor { unix_ns: now_ns(), ..Anchor::default() };
        let copy = |file: WordFile| reader::copy_process(&file, file.used_words(), rings, now);
        WordFile::open(&self.0.join(PROCESS_FILE)).map(copy).unwrap_or_default()
    }

    fn names(&self) -> Vec<u64> {
        WordFile::open(&self.0.join(NAMES_FILE)).map(|file| file.read_start(names::MAX_WORDS)).unwrap_or_default()
    }
}

/// Reads a folder that [`describe`] has described.
pub(crate) fn load(earlier: &Description) -> Contents {
    super::relocated::load(earlier, load_in_place)
}

fn load_in_place(earlier: &Description) -> Contents {
    let (folder, life) = (&earlier.path, life(&earlier.path));
    if earlier.state == State::Running && life == Life::Running {
        // Its rings can wrap faster than they decode.
        let image = Image::of(&Live(folder), 0);
        let description = Description::parse(folder, &image.process, true).unwrap_or_else(|_| earlier.clone());
        return super::from_image(description, image);
    }
    let mut indexer = Indexer::default();
    let mut checked = |name: &str, read: std::io::Result<Vec<u64>>| {
        read.inspect_err(|error| indexer.damage.add(&folder.join(name), 0, format_args!("cannot read it: {error}")))
            .ok()
    };
    let process = checked(PROCESS_FILE, read_process(folder, life, PROCESS_WORDS_LIMIT));
    let names =
        checked(NAMES_FILE, WordFile::open(&folder.join(NAMES_FILE)).map(|file| file.read_start(names::MAX_WORDS)));
    let parsed = process.as_ref().and_then(|process| Description::parse(folder, process, false).ok());
    if process.as_ref().is_some_and(|process| parsed.is_none() || process.len() < ProcessHeader::SLOTS_AT) {
        indexer.damage.add(&folder.join(PROCESS_FILE), 0, "the process's description is not whole");
    }
    let mut description = parsed.unwrap_or_else(|| earlier.clone());
    let mut ids = ring_headers(folder).map(|(_, ring)| ring.recording).peekable();
    if let Some(&id) = ids.peek().filter(|&&id| id != description.id)
        && ids.all(|other| other == id)
        && folder.file_name().is_some_and(|name| name.to_string_lossy().ends_with(&format!("{id:016x}")))
    {
        indexer.damage.add(&folder.join(PROCESS_FILE), 0, "the recording's id is not that of its rings");
        description.id = id;
    }
    let files = ring_files(folder);
    if (files.len() as u64) < description.header.rings {
        let problem = format_args!("expected {} ring files, and found {}", description.header.rings, files.len());
        indexer.damage.add(folder, 0, problem);
    }
    let (expected_rings, damage_before) = (description.header.rings.min(files.len() as u64), indexer.damage.count);
    for (number, path) in files {
        match WordFile::open(&path) {
            Ok(file) => indexer.add(&file, file.words(), path, description.id, number),
            Err(error) => indexer.damage.add(&path, 0, format_args!("cannot read it: {error}")),
        }
    }
    if (indexer.rings.len() as u64) < expected_rings && indexer.damage.count == damage_before {
        let is_blank = |path: &&PathBuf| WordFile::open(path).is_ok_and(|file| reader::read_header(&file).is_none());
        indexer.damage.add(indexer.paths.iter().find(is_blank).unwrap_or(folder), 0, "the ring has been emptied");
    }
    let store = |paths, located| Box::new(FolderStore { paths, located, is_fork: earlier.is_fork }) as Box<dyn Store>;
    let contents = indexer.finish(description, &process.unwrap_or_default(), names.unwrap_or_default(), store);
    if contents.damage.count > 0 && is_recycled(folder, earlier.is_fork) {
        return super::from_image(earlier.clone(), Image::default());
    }
    contents
}

/// A server's old forks can go at any moment, and that is no damage.
fn is_recycled(folder: &Path, is_fork: bool) -> bool {
    is_fork && folder.try_exists().is_ok_and(|exists| !exists)
}

/// Opens a file for each segment, so that thousands of rings need few descriptors.
struct FolderStore {
    paths: Vec<PathBuf>,
    located: Vec<Located>,
    is_fork: bool,
}

impl Store for FolderStore {
    fn read(&self, segment: &Segment, buffer: &mut Vec<u64>, damage: &mut DamageLog, each: &mut dyn FnMut(Block<'_>)) {
        let Located { file, blocks } = &self.located[segment.locator];
        let path = &self.paths[*file];
        let file = match WordFile::open(path) {
            Ok(file) => file,
            Err(_) if path.parent().is_some_and(|folder| is_recycled(folder, self.is_fork)) => return,
            Err(error) => return damage.add(path, 0, format_args!("cannot read it: {error}")),
        };
        buffer.resize(buffer.len().max(blocks.iter().map(|place| place.used).sum()), 0);
        let mut start = 0;
        for place in blocks {
            let (words, offset) = (&mut buffer[start..][..place.used], place.at as u64 * 8);
            if file.read(place.at, words) && words.first() == Some(&place.sequence) {
                each(Block { words, path, offset });
                start += place.used;
            } else {
                damage.add(path, offset, "the file changed while it was being read");
            }
        }
    }
}
