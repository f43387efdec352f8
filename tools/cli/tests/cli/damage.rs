//! Files that are truncated, zeroed, altered, missing or replaced by links.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use steptrace_format::layout::{RingHeader, mix};
use steptrace_format::word_of;
use steptrace_testkit::synthetic::{Process, Site, key};
use tempfile::{TempDir, tempdir};

use crate::tool::{READERS, item, items, json, steptrace};

const SPANS: u64 = 1500;
const BLOCK_BYTES: usize = 4096;

fn block_at(index: usize) -> usize {
    RingHeader { slots: RingHeader::MAX_SLOTS as u64, ..RingHeader::default() }.block_at(0) * 8 + index * BLOCK_BYTES
}

/// A process with two threads. Each has its own ring and its own name for its spans.
fn record(spans: u64) -> (TempDir, PathBuf) {
    let dir = tempdir().unwrap();
    let folder = Process::new().buffer_bytes(64 << 10).write(&dir, |recording| {
        for name in ["first", "second"] {
            let (site, mut thread) = (recording.site(Site::activity(name, "Add")), recording.thread(name));
            thread.begin(Site::transfer("pending"), 0, &[(key::FROM, "a".into())]);
            thread.step(1, 0..spans * 100, |thread| {
                (0..spans).for_each(|n| thread.span(site, n * 100..n * 100 + 50, &[]))
            });
        }
    });
    (dir, folder)
}

fn alter(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// Each command must name the damage and still write its output. Returns the summary.
#[track_caller]
fn damaged(folder: &Path, place: &str) -> Value {
    for words in READERS {
        assert_ne!(steptrace(words, folder).exits(3).says(place).stdout, "");
    }
    let summary = steptrace(&["summary", "--json"], folder).json();
    let count = |key: &str| summary["events"][key].as_u64().unwrap();
    assert_eq!(count("written"), count("decoded") + count("overwritten") + count("dropped"));
    assert!(summary["damaged"].as_u64() > Some(0));
    summary
}

fn count(summary: &Value, name: &str) -> u64 {
    item(&summary["names"], "name", name)["count"].as_u64().unwrap()
}

#[test]
fn damage_to_one_block_costs_only_that_block() {
    const MOST_IN_A_BLOCK: u64 = BLOCK_BYTES as u64 / 16;
    let block = block_at(2);
    type Change<'a> = &'a dyn Fn(&mut Vec<u8>);
    let cases: [(Change<'_>, usize); 5] = [
        (&|ring| ring[block..block + BLOCK_BYTES].fill(0), block),
        (&|ring| ring[block + 30] ^= 4, block),
        (&|ring| ring[block + 9] ^= 1, block),
        (&|ring| ring[block + 96..block + 200].fill(0), block + 96),
        (&|ring| ring.copy_within(block_at(0)..block_at(1), block), block),
    ];
    for (change, offset) in cases {
        let (_dir, folder) = record(SPANS);
        alter(&folder.join("ring-0"), change);
        let summary = damaged(&folder, &format!("ring-0 at byte {offset}:"));
        assert!((SPANS - MOST_IN_A_BLOCK..SPANS).contains(&count(&summary, "first")), "{summary:#}");
        assert_eq!((count(&summary, "second"), &summary["events"]["written"]), (SPANS, &(2 * SPANS + 4).into()));
    }
}

#[test]
fn a_full_ring_is_not_taken_for_one_with_larger_blocks_when_some_are_damaged() {
    let decoded = |folder: &Path| steptrace(&["info", "--json"], folder).json()["events"]["decoded"].as_u64().unwrap();
    for (blocks, is_header_zeroed) in [(&[1][..], false), (&[7], false), (&[1, 2, 3], false), (&[3], true)] {
        let (_dir, folder) = record(6000);
        let whole = decoded(&folder);
        alter(&folder.join("ring-0"), |ring| {
            blocks.iter().for_each(|&index| ring[block_at(index) + 30] ^= 4);
            ring[..usize::from(is_header_zeroed) * 64].fill(0);
        });
        let lost = whole - decoded(&folder);
        assert!((1..=(blocks.len() * BLOCK_BYTES / 16) as u64).contains(&lost), "{blocks:?} cost {lost} events");
    }
}

#[test]
fn a_flipped_bit_in_a_rings_geometry_costs_no_event() {
    for (word, bit) in [word_of!(RingHeader, block_words), word_of!(RingHeader, slots)]
        .into_iter()
        .flat_map(|word| (0..16).map(move |bit| (word, bit)))
    {
        let (_dir, folder) = record(6000);
        let whole = json(&["info"], &folder)["events"].clone();
        alter(&folder.join("ring-0"), |ring| ring[word * 8 + bit / 8] ^= 1 << (bit % 8));
        let info = steptrace(&["info", "--json"], &folder).exits(3).says("ring-0 at byte 0").json();
        assert_eq!(info["events"], whole, "bit {bit} of word {word}");
    }
}

#[test]
fn a_block_from_an_earlier_lap_is_noticed() {
    let ((_dir, folder), (_other, first_lap)) = (record(6000), record(SPANS));
    let mut old = fs::read(first_lap.join("ring-0")).unwrap();
    alter(&folder.join("ring-0"), |ring| {
        old[8..16].copy_from_slice(&ring[8..16]);
        let mut words: Vec<u64> = old.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        steptrace_testkit::packed::reseal_ring(&mut words);
        let old: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        ring[block_at(2)..block_at(3)].copy_from_slice(&old[block_at(2)..block_at(3)]);
    });
    assert_eq!(item(&damaged(&folder, "are missing")["names"], "name", "first")["max_ns"], 50);
}

#[test]
fn a_truncated_ring_keeps_its_start() {
    for (length, least_spans) in [(block_at(3) + 1000, 750), (block_at(1), 200), (100, 0), (0, 0)] {
        let (_dir, folder) = record(SPANS);
        alter(&folder.join("ring-0"), |ring| ring.truncate(length));
        let summary = damaged(&folder, "ring-0 at byte");
        assert!(summary["events"]["decoded"].as_u64().unwrap() >= SPANS + least_spans);
        assert_eq!(count(&summary, "second"), SPANS);
    }
}

#[test]
fn the_rest_decodes_without_any_one_file_or_header() {
    for name in ["process", "names", "ring-0"] {
        for is_removed in [true, false] {
            let (_dir, folder) = record(SPANS);
            match is_removed {
                true => fs::remove_file(folder.join(name)).unwrap(),
                false => alter(&folder.join(name), |bytes| bytes[..64].fill(0)),
            }
            let place = if is_removed && name == "ring-0" { "expected 2 ring files" } else { name };
            let least = if is_removed && name == "ring-0" { SPANS } else { 2 * SPANS };
            assert!(damaged(&folder, place)["events"]["decoded"].as_u64().unwrap() > least, "{name}");
        }
    }
}

#[test]
fn no_flipped_bit_crashes_a_command() {
    let (_dir, folder) = record(300);
    for round in 0..160 {
        let file = folder.join(["ring-0", "ring-1", "names", "process"][round as usize % 4]);
        let whole = fs::read(&file).unwrap();
        let used: Vec<usize> = (0..whole.len() / 8).filter(|word| whole[word * 8..][..8] != [0; 8]).collect();
        alter(&file, |bytes| {
            for random in (0..1 + round % 5).map(|flip| mix(mix(round + 1, flip), 0) as usize) {
                // Headers come first, and get half of the flips.
                let word = used[(random >> 8) % if random & 64 == 0 { used.len() } else { used.len().min(20) }];
                bytes[word * 8 + random % 8] ^= 1 << ((random >> 3) % 8);
            }
        });
        let ran = steptrace(READERS[(round / 4) as usize % READERS.len()], &folder);
        assert!(matches!(ran.code, Some(0 | 3)) || ran.stderr.contains("install a newer"), "round {round}: {ran:?}");
        fs::write(&file, whole).unwrap();
    }
}

#[test]
fn a_ring_that_is_truncated_while_it_is_read_is_damage() {
    use steptrace_decode::{Catalog, Selection, Sink, Span};
    struct Truncate(PathBuf);
    impl Sink for Truncate {
        fn span(&mut self, _: &Span<'_>) {
            fs::File::options().write(true).open(&self.0).unwrap().set_len(block_at(2) as u64).unwrap();
        }
    }
    // More than is read at once.
    const SPANS: u64 = 40_000;
    let dir = tempdir().unwrap();
    let folder = Process::new().write(&dir, |recording| {
        let (site, mut thread) = (recording.site(Site::region("work")), recording.thread("main"));
        (0..SPANS).for_each(|n| thread.span(site, n * 100..n * 100 + 50, &[]));
    });
    let run = Catalog::open([&folder]).unwrap().load_newest();
    let report = run.decode(&Selection::default(), &mut Truncate(folder.join("ring-0")));
    assert!(report.damage[0].to_string().contains("changed while it was being read"), "{:?}", report.damage);
    assert!((400..SPANS).contains(&report.events.decoded));
}

#[cfg(unix)]
#[test]
fn no_link_or_pipe_in_a_recording_is_opened() {
    use std::os::unix::fs::symlink;
    // The link leads to the very file that is missing, so following it would hide the damage.
    for name in ["process", "names", "ring-0"] {
        let ((_dir, folder), outside) = (record(SPANS), tempdir().unwrap());
        let (file, moved) = (folder.join(name), outside.path().join(name));
        fs::rename(&file, &moved).unwrap();
        symlink(&moved, &file).unwrap();
        damaged(&folder, &format!("{name} at byte 0: cannot read it: it is not a plain file"));
        fs::remove_file(&file).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&file).status().unwrap().success());
        damaged(&folder, "it is not a plain file");
    }
    let ((dir, _), (_outside, other)) = (record(SPANS), record(1));
    symlink(&other, dir.path().join("linked")).unwrap();
    symlink(dir.path(), dir.path().join("loop")).unwrap();
    assert_eq!(items(&json(&["info", "--all-runs"], &dir)["processes"]).len(), 2, "each is read once");
    assert_eq!(json(&["info"], dir.path().join("linked"))["events"]["decoded"], 6, "the user's own path is followed");
}
