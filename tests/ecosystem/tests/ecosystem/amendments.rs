//! One detached span that several threads amend at once.

use std::sync::Barrier;

use steptrace_format::layout::{RING_FILE_PREFIX, RingHeader};
use steptrace_format::record::{Records, kind};
use steptrace_testkit::Scenario;

const THREADS: usize = 4;
const TURNS: usize = 20_000;

/// The numbers of all amendments in a ring that has not wrapped.
fn numbers(ring: &[u8]) -> Vec<i32> {
    let words: Vec<_> = ring.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let header = RingHeader::from_words(&words).unwrap();
    let blocks = (1..=header.newest).map(|sequence| &words[header.block_at(header.index_of(sequence))..]);
    let records = blocks.flat_map(|block| Records::new(&block[..header.block_words as usize]));
    records.filter(|record| record.head.kind() == kind::AMEND).map(|record| record.head.ticks()).collect()
}

#[test]
fn amendments_from_several_threads_have_distinct_numbers() {
    let recorded = Scenario::new().run(|| {
        let (span, together) = (steptrace::region!("shared").detach(), Barrier::new(THREADS));
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    together.wait();
                    (0..TURNS).for_each(|turn| span.field("turn", turn));
                    together.wait();
                });
            }
        });
        span.field("turn", "last");
    });
    let folder =
        recorded.dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).find(|path| path.join("ring-0").exists());
    let files = folder.unwrap().read_dir().unwrap().map(Result::unwrap);
    let rings = files.filter(|file| file.file_name().to_string_lossy().starts_with(RING_FILE_PREFIX));
    let mut numbers: Vec<_> = rings.flat_map(|ring| numbers(&std::fs::read(ring.path()).unwrap())).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(1..=(THREADS * TURNS + 1) as i32));
    assert_eq!(recorded.decode().one("shared").fields["turn"], "last");
}
