//! A process's folder as one short string of bytes, for a fuzzer to change.
//!
//! It is a list of runs of words, which leaves the zeros out. A run's first word holds, from the low
//! bits up: the file (16), where the run starts in it (16) and its length (16). Any bytes unpack.

use std::path::Path;

use steptrace_format::layout::{BlockHeader, NAMES_FILE, PROCESS_FILE, RingHeader};
use steptrace_format::{block, names};

const FILES: [&str; 6] = [PROCESS_FILE, NAMES_FILE, "ring-0", "ring-1", "ring-2", "ring-3"];

/// Packs a folder of up to four rings, whose files are each under 512 KiB.
pub fn pack(folder: &Path) -> Vec<u8> {
    let mut packed: Vec<u64> = Vec::new();
    for (file, name) in FILES.iter().enumerate() {
        let Ok(bytes) = std::fs::read(folder.join(name)) else { continue };
        let mut words = words(&bytes);
        if *name == NAMES_FILE {
            words.truncate(words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 2));
        }
        let length = u16::try_from(words.len()).expect("the file is small");
        let head = |start: usize, length: usize| (file | start << 16 | length << 32) as u64;
        let mut start = 0;
        for run in words.chunk_by(|&one, &other| (one == 0) == (other == 0)) {
            if run[0] != 0 {
                packed.push(head(start, run.len()));
                packed.extend(run);
            }
            start += run.len();
        }
        packed.push(head(length.into(), 0));
    }
    bytemuck::cast_slice(&packed).to_vec()
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

/// Writes the files into `folder`. `reseal` makes their checksums right, so that changes get past those.
pub fn unpack(packed: &[u8], reseal: bool, folder: &Path) {
    let (packed, mut files) = (words(packed), FILES.map(|_| Vec::new()));
    let mut rest = packed.as_slice();
    while let Some((&head, after)) = rest.split_first() {
        let [file, start, length] = [0, 16, 32].map(|shift| usize::from((head >> shift) as u16));
        let (words, run) = (&mut files[file % FILES.len()], &after[..length.min(after.len())]);
        words.resize(words.len().max(start + run.len()), 0);
        words[start..start + run.len()].copy_from_slice(run);
        rest = &after[run.len()..];
    }
    if reseal {
        reseal_names(&mut files[1]);
        files[2..].iter_mut().for_each(|ring| reseal_ring(ring));
    }
    for (name, words) in FILES.iter().zip(files).filter(|(_, words)| !words.is_empty()) {
        std::fs::write(folder.join(name), bytemuck::cast_slice(&words)).expect("the folder can be written");
    }
}

fn reseal_names(table: &mut [u64]) {
    let mut at = names::UNIT_WORDS;
    while let Some((first, rest)) = table.get_mut(at..).and_then(<[u64]>::split_first_mut) {
        let (kind, length) = (*first as u8, *first as u32 as usize >> 8);
        let content = bytemuck::cast_slice(rest).get(..length).filter(|_| kind >= names::TEXT);
        content.into_iter().for_each(|bytes| *first = names::header(kind, bytes));
        at += (1 + content.map_or(0, <[u8]>::len).div_ceil(8)).next_multiple_of(names::UNIT_WORDS);
    }
}

/// Makes the header of each block of a ring's file whole again.
pub fn reseal_ring(ring: &mut [u64]) {
    let is_possible = |header: &RingHeader| header.slots < 1 << 16 && (1..1 << 24).contains(&header.block_words);
    let Some(geometry) = RingHeader::from_words(ring).filter(is_possible) else { return };
    let blocks = ring.get_mut(geometry.block_at(0)..).unwrap_or_default();
    for words in blocks.chunks_mut(geometry.block_words as usize) {
        if let Some(mut header) = BlockHeader::from_words(words).filter(|header| header.sequence != 0) {
            header.committed = block::committed_word(header.committed as u32 as usize);
            header.check = header.checksum(geometry.recording, geometry.number);
            words[..BlockHeader::WORDS].copy_from_slice(&header.words());
        }
    }
}

/// Makes the checksums of an altered archive right again, by the layouts in `docs/archive.md`.
pub fn reseal_archive(archive: &mut [u8]) {
    fn seal(header: &mut [u8]) {
        let (covered, check) = header.split_last_chunk_mut().unwrap();
        *check = crc32fast::hash(covered).to_le_bytes();
    }
    let Some((start, mut rest)) = archive.split_at_mut_checked(24) else { return };
    seal(start);
    while let Some((header, mut after)) = rest.split_at_mut_checked(36) {
        header[..4].copy_from_slice(b"\xf9STF");
        // The summary and then the payload. Each has its length in the header, and its checksum 8 bytes further on.
        for at in [16, 20] {
            let length: u32 = bytemuck::pod_read_unaligned(&header[at..][..4]);
            let Some(part) = after.split_off_mut(..length as usize) else { return };
            header[at + 8..][..4].copy_from_slice(&crc32fast::hash(part).to_le_bytes());
        }
        seal(header);
        rest = after;
    }
}
