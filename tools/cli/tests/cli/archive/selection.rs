//! Skipping chunks changes nothing but the time that it takes.

use steptrace_decode::{Selection, StepChoice};
use steptrace_testkit::Decoded;
use steptrace_testkit::synthetic::{EPOCH_NS, Process, Site};

use super::workload::{self, Random, STEP_NS};
use super::{CHUNK, assert_same, finely_chunked, frames, load, load_bytes};

fn step(id: u64) -> Selection {
    let mut selection = Selection::default();
    selection.step = Some(StepChoice::new(id));
    selection
}

fn between(from_ns: Option<u64>, to_ns: Option<u64>) -> Selection {
    let mut selection = Selection::default();
    (selection.from_ns, selection.to_ns) = (from_ns.map(|ns| EPOCH_NS + ns), to_ns.map(|ns| EPOCH_NS + ns));
    selection
}

#[test]
fn any_selection_gives_what_the_folder_gives() {
    const STEPS: u64 = 36;
    let seeds = std::env::var("STEPTRACE_TEST_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let dir = tempfile::tempdir().unwrap();
        workload::write(dir.path(), seed, STEPS);
        let (folder, archive) = (load(dir.path()), load_bytes(&finely_chunked(dir.path())).unwrap());
        let mut random = Random(seed);
        let mut selections = vec![step(2), step(STEPS - 2), step(999)];
        selections.extend([between(None, Some(2 * STEP_NS)), between(Some(STEPS * STEP_NS), None)]);
        for _ in 0..3 {
            let from_ns = random.below(STEPS * STEP_NS);
            selections
                .extend([step(random.below(STEPS)), between(Some(from_ns), Some(from_ns + random.below(STEP_NS)))]);
        }
        let mut selected = 0;
        for selection in selections {
            let expected = Decoded::select(&folder, &selection);
            assert_same(&Decoded::select(&archive, &selection), &expected, &format!("seed {seed}, {selection:?}"));
            selected += expected.events.len();
        }
        assert!(selected > 1000, "seed {seed} selected {selected}");
    }
}

#[test]
fn one_step_or_one_moment_reads_few_chunks() {
    const STEPS: u64 = 40;
    let dir = tempfile::tempdir().unwrap();
    Process::new().write(dir.path(), |recording| {
        let (mut main, op) = (recording.thread("main"), recording.site(Site::region("op")));
        for (id, start_ns) in (0..STEPS).map(|id| (id, id * STEP_NS)) {
            main.step(id, start_ns..start_ns + STEP_NS, |main| {
                (0..2000).map(|op| start_ns + op * 500).for_each(|at_ns| main.span(op, at_ns..at_ns + 100, &[]));
            });
        }
    });
    let mut bytes = finely_chunked(dir.path());
    let chunks: Vec<_> = frames(&bytes).into_iter().filter(|frame| frame.kind == CHUNK).collect();
    assert_eq!(chunks.len(), 40);
    // Reading any of these would now be reported.
    chunks[1..16].iter().chain(&chunks[25..39]).for_each(|chunk| bytes[chunk.payload] ^= 1);
    let (folder, archive) = (load(dir.path()), load_bytes(&bytes).unwrap());
    for selection in [step(20), between(Some(20 * STEP_NS + 200), Some(21 * STEP_NS - 200))] {
        let found = Decoded::select(&archive, &selection);
        assert!(found.events.len() >= 2000);
        assert_same(&found, &Decoded::select(&folder, &selection), "undamaged chunks");
    }
    assert_eq!(Decoded::select(&archive, &Selection::default()).report.damaged, 29);
}
