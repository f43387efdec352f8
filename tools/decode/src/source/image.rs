//! A process whose files have been copied into memory.

use std::path::PathBuf;

use steptrace_format::layout::{ProcessHeader, RING_FILE_PREFIX, RingHeader};
use steptrace_format::reader::{self, Image};
use steptrace_format::slot;

use super::file::Settled;
use super::ring_index::{Indexer, Located};
use super::{Block, Contents, Segment, Store};
use crate::description::Description;
use crate::error::DamageLog;

struct ImageStore {
    rings: Vec<Vec<u64>>,
    paths: Vec<PathBuf>,
    located: Vec<Located>,
}

impl Store for ImageStore {
    fn read(&self, segment: &Segment, buffer: &mut Vec<u64>, _: &mut DamageLog, each: &mut dyn FnMut(Block<'_>)) {
        let Located { file, blocks } = &self.located[segment.locator];
        buffer.clear();
        for place in blocks {
            let words = &self.rings[*file][place.at..][..place.used];
            buffer.extend_from_slice(words);
            each(Block { words, path: &self.paths[*file], offset: place.at as u64 * 8 });
        }
    }
}

pub(crate) fn from_image(description: Description, image: Image) -> Contents {
    let Image { process, names, mut rings } = image;
    let number = |ring: &Vec<u64>| RingHeader::from_words(ring).map_or(0, |header| header.number);
    rings.sort_by_key(number);
    rings.dedup_by_key(|ring| number(ring));
    let mut indexer = Indexer::default();
    for ring in &rings {
        let path = description.path.join(format!("{RING_FILE_PREFIX}{}", number(ring)));
        indexer.add(&Settled(ring), ring.len(), path, description.id, number(ring));
    }
    indexer.finish(description, &process, names, |paths, located| Box::new(ImageStore { rings, paths, located }))
}

impl Indexer {
    pub(super) fn finish(
        mut self,
        description: Description,
        process: &[u64],
        names: Vec<u64>,
        store: impl FnOnce(Vec<PathBuf>, Vec<Located>) -> Box<dyn Store>,
    ) -> Contents {
        let slots = process.len().saturating_sub(ProcessHeader::SLOTS_AT) / slot::WORDS;
        self.slots.extend(reader::occupied_slots(&Settled(process), ProcessHeader::SLOTS_AT, slots));
        let Self { rings, paths, located, slots, anchors, damage } = self;
        let start = process[..process.len().min(ProcessHeader::SLOTS_AT)].to_vec();
        Contents { description, start, names, rings, slots, anchors, store: store(paths, located), damage }
    }
}
