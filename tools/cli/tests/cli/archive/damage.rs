//! Archives that are cut short, damaged, foreign or hostile.

use steptrace_decode::{GapCause, Selection, Status, StepChoice};
use steptrace_format::layout::{Anchor, ProcessHeader};
use steptrace_testkit::Decoded;
use steptrace_testkit::packed::reseal_archive;
use steptrace_testkit::synthetic::{Process, Site};

use super::workload::{self, Random};
use super::{CHUNK, finely_chunked, frames, load_bytes};
use crate::tool::steptrace;

fn archive(seed: u64, steps: u64) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    workload::write(dir.path(), seed, steps);
    finely_chunked(dir.path())
}

fn decode(bytes: &[u8]) -> Decoded {
    Decoded::select(&load_bytes(bytes).unwrap(), &Selection::default())
}

#[test]
fn a_truncated_archive_decodes_up_to_its_last_whole_chunk() {
    let bytes = archive(0, 5);
    let mut before = None;
    for chunk in frames(&bytes).iter().filter(|frame| frame.kind == CHUNK) {
        let (torn, whole) = (decode(&bytes[..chunk.bytes.end - 1]), decode(&bytes[..chunk.bytes.end]));
        assert_eq!(torn.counts(), before.unwrap_or(torn.counts()));
        assert!(whole.counts().1 > torn.counts().1);
        assert!(!whole.names().contains(&"(unknown)"));
        let damage: Vec<_> = torn.report.damage.iter().map(|damage| (damage.offset, &*damage.problem)).collect();
        assert_eq!(damage, [(chunk.bytes.start as u64, "the archive is cut short here")]);
        before = Some(whole.counts());
    }
    assert_eq!(before, Some(decode(&bytes).counts()));
}

#[test]
fn a_span_whose_end_is_cut_off_is_not_called_open() {
    for leaked in [0, ProcessHeader::MAX_SLOTS] {
        let dir = tempfile::tempdir().unwrap();
        Process::new().write(dir.path(), |recording| {
            let (mut starter, mut finisher) = (recording.thread("starter"), recording.thread("finisher"));
            (0..leaked).for_each(|_| _ = starter.begin(Site::transfer("leaked"), 1, &[]));
            finisher.end(starter.begin(Site::transfer("job"), 5, &[]), 9);
        });
        let bytes = finely_chunked(dir.path());
        let last = frames(&bytes).into_iter().rfind(|frame| frame.kind == CHUNK).unwrap();
        assert_eq!(decode(&bytes[..last.bytes.start]).one("job").status, Some(Status::EndClipped));
    }
}

#[test]
fn a_damaged_chunk_is_named_and_the_rest_decodes() {
    let bytes = archive(2, 8);
    let (written, ..) = decode(&bytes).counts();
    let chunk = frames(&bytes).into_iter().filter(|frame| frame.kind == CHUNK).nth(1).unwrap();
    for at in [chunk.bytes.start, chunk.bytes.start + 20, chunk.bytes.start + 40, chunk.payload + 30] {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x10;
        let Decoded { report, .. } = decode(&bytes);
        assert_eq!((report.damaged, report.damage[0].offset), (1, chunk.bytes.start as u64), "{:?}", report.damage);
        assert_eq!(report.events.written, written);
        assert!((1..written / 4).contains(&report.events.overwritten));
        assert!(report.processes[0].gaps.iter().any(|gap| gap.cause == GapCause::Damaged));
    }
}

#[test]
fn every_changed_byte_is_noticed() {
    let dir = tempfile::tempdir().unwrap();
    Process::new().write(dir.path(), |recording| recording.thread("main").span(Site::region("only"), 5..9, &[]));
    let bytes = finely_chunked(dir.path());
    for at in 0..bytes.len() {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x04;
        let damaged = load_bytes(&bytes).map(|run| Decoded::select(&run, &Selection::default()).report.damaged);
        assert!(!matches!(damaged, Ok(0)), "byte {at}");
    }
}

#[test]
fn changes_under_valid_checksums_cause_no_panic() {
    let (bytes, mut random, mut damaged) = (archive(4, 2), Random(1), 0);
    let all = frames(&bytes);
    let mut one_step = Selection::default();
    one_step.step = Some(StepChoice::new(1));
    for round in 0..200 {
        let (mut bytes, frame) = (bytes.clone(), &all[random.below(all.len() as u64) as usize]);
        let end = if round % 4 == 0 { frame.bytes.end } else { frame.payload };
        for _ in 0..=random.below(2) {
            bytes[frame.bytes.start + random.below((end - frame.bytes.start) as u64) as usize] =
                random.below(256) as u8;
        }
        reseal_archive(&mut bytes);
        let Ok(run) = load_bytes(&bytes) else { continue };
        let report = Decoded::select(&run, &one_step).report;
        assert!(report.events.decoded <= report.events.written);
        damaged += u64::from(report.damaged > 0);
    }
    assert!(damaged > 25);
}

#[test]
fn a_chunk_is_never_much_smaller_than_what_it_makes_the_decoder_hold() {
    const SPANS: usize = 60_000;
    let dir = tempfile::tempdir().unwrap();
    Process::new().write(dir.path(), |recording| {
        let (mut main, site) = (recording.thread("main"), recording.site(Site::region("never ends")));
        (0..SPANS).for_each(|_| _ = main.begin(site, 1, &[]));
    });
    let bytes = finely_chunked(dir.path());
    assert!(bytes.len() > 4 * SPANS, "{} bytes", bytes.len());
    assert_eq!(decode(&bytes).counts().1, SPANS as u64);
    // Without its padding it is a bomb, whether or not enough is left for the count of words.
    for kept_bytes in [200, 600] {
        let mut bomb = bytes[..24].to_vec();
        for frame in frames(&bytes) {
            let (start, mut end) = (bomb.len(), frame.bytes.end);
            if frame.kind == CHUNK {
                end = end.min(frame.payload + kept_bytes);
            }
            bomb.extend(&bytes[frame.bytes.start..end]);
            bomb[start + 20..][..4].copy_from_slice(&((end - frame.payload) as u32).to_le_bytes());
        }
        reseal_archive(&mut bomb);
        let report = decode(&bomb).report;
        assert_eq!((report.damaged, report.events.decoded), (15, 128), "{:?}", report.damage);
    }
}

#[test]
fn what_cannot_be_read_gets_one_sentence() {
    let (dir, bytes) = (tempfile::tempdir().unwrap(), archive(0, 1));
    let changed = |at: usize, value: u8| {
        let mut bytes = bytes.clone();
        bytes[at] = value;
        reseal_archive(&mut bytes);
        bytes
    };
    for (bytes, sentence) in [
        (Vec::new(), "is empty"),
        (b"some other file, of more than a few bytes".to_vec(), "is not a steptrace recording"),
        (bytes[..30].to_vec(), "is damaged or cut short before its first process"),
        (changed(8, 2), "has format version 2"),
        (changed(12, 8), "needs format features (0x8)"),
    ] {
        let path = dir.path().join("bad.steptrace");
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(steptrace(&["info"], &path).exits(1).says(sentence).stderr.lines().count(), 1);
    }
}

#[test]
fn a_newer_process_is_left_out_and_the_others_decode() {
    const PROCESS: u32 = 2;
    const ZSTD_STORED_256_BYTES: [u8; 9] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0, 1, 8, 0];
    let bytes = archive(0, 1);
    let header = ProcessHeader { major: 2, ..ProcessHeader::new(77, Anchor::default(), 0) };
    let payload: Vec<u8> =
        ZSTD_STORED_256_BYTES.into_iter().chain(header.words().map(u64::to_le_bytes).concat()).collect();
    let summary = [0, ProcessHeader::WORDS as u8, payload.len() as u8 | 0x80, (payload.len() >> 7) as u8];
    let start = frames(&bytes).into_iter().find(|frame| frame.kind == PROCESS).unwrap().bytes.start;
    let sizes = [summary.len(), payload.len(), 0, 0, 0].map(|size| (size as u32).to_le_bytes()).concat();
    let newer = [&bytes[start..start + 8], &header.id.to_le_bytes(), &sizes, &summary, &payload].concat();
    let mut both = [&bytes[..start], &newer, &bytes[start..]].concat();
    reseal_archive(&mut both);
    let decoded = decode(&both);
    let [damage] = &decoded.report.damage[..] else { panic!("{:?}", decoded.report.damage) };
    assert!(damage.problem.contains("004d is left out") && damage.problem.contains("format version 2"), "{damage}");
    assert_eq!(decoded.counts(), decode(&bytes).counts());
}

#[test]
fn unknown_kinds_of_frame_are_skipped() {
    let bytes = archive(0, 1);
    let first = frames(&bytes).remove(0).bytes;
    let mut longer = [&bytes[..first.end], &bytes[first.start..]].concat();
    longer[first.start + 4] = 99;
    reseal_archive(&mut longer);
    super::assert_same(&decode(&longer), &decode(&bytes), "with a frame of kind 99");
}

#[test]
fn a_later_kind_of_frame_can_follow_the_end() {
    let bytes = archive(0, 1);
    let mut longer = [&bytes, &bytes[frames(&bytes).remove(0).bytes]].concat();
    longer[bytes.len() + 4] = 99;
    reseal_archive(&mut longer);
    super::assert_same(&decode(&longer), &decode(&bytes), "with a last frame of kind 99");
}

#[test]
fn a_damaged_version_is_not_taken_for_a_newer_one() {
    let mut bytes = archive(0, 1);
    let whole = decode(&bytes).counts();
    bytes[8] ^= 0x04;
    let decoded = decode(&bytes);
    assert_eq!(
        (decoded.counts(), &*decoded.report.damage[0].problem),
        (whole, "the archive's header fails its checksum")
    );
}

#[test]
fn names_slots_and_lists_are_never_much_smaller_than_what_they_make_the_decoder_hold() {
    const NAMES: u32 = 1;
    const RING: u32 = 3;
    let dir = tempfile::tempdir().unwrap();
    Process::new().write(dir.path(), |recording| {
        (0..1000).for_each(|_| _ = recording.site(Site::region("the same")));
        let (mut main, site) = (recording.thread("main"), recording.site(Site::region("never ends")));
        (0..5000).for_each(|_| _ = main.begin(site, 1, &[]));
    });
    let bytes = finely_chunked(dir.path());
    assert_eq!(decode(&bytes).report.damaged, 0);
    // Each of these is padded to its least size, so one byte less is too little.
    for kind in [NAMES, RING, CHUNK] {
        let frame = frames(&bytes).into_iter().find(|frame| frame.kind == kind).unwrap();
        let mut bomb = [&bytes[..frame.bytes.end - 1], &bytes[frame.bytes.end..]].concat();
        bomb[frame.bytes.start + 20..][..4]
            .copy_from_slice(&((frame.bytes.end - frame.payload - 1) as u32).to_le_bytes());
        reseal_archive(&mut bomb);
        let damage = decode(&bomb).report.damage;
        let is_refused = |found: &steptrace_decode::Damage| found.problem == "a frame's summary is impossible";
        assert!(damage.iter().any(is_refused), "kind {kind}: {damage:?}");
    }
}
