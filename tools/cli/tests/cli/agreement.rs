//! All commands agree on what is in each step of random jobs, however they are read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use serde_json::{Value as Json, to_value};
use steptrace_analysis::{diff::diff, steps::steps, summary::summary};
use steptrace_decode::{Batch, Catalog, Context, Run, Selection, stepstats};
use steptrace_format::layout::mix;
use steptrace_testkit::synthetic::{EventKind, Process, Recording, Site, StepState, Value, key};

use crate::tool::{command, items, json, run, steptrace};

const MS: u64 = 1_000_000;
const ROUND_NS: u64 = 10 * MS;
const ATTEMPT_NS: u64 = 10_000 * MS;

/// A job goes through *rounds*, each of which is one step. Each event is named after its round.
#[derive(Clone, Copy, Debug)]
struct Job {
    seed: u64,
    attempts: u64,
    ranks: u64,
    rounds: u64,
    /// Ids start over after so many rounds.
    epoch: u64,
    /// Whether the worker thread opens the step itself, or else enters it or names it by its id.
    worker_opens: bool,
    /// How many rounds later device work is reported.
    report_lag: u64,
    wrapping_rank: Option<u64>,
}

impl Job {
    fn new(seed: u64) -> Self {
        let below = |salt, limit| mix(mix(seed, salt), 1) % limit;
        let (ranks, rounds) = (1 + below(1, 3), 8 + below(2, 8));
        Self {
            seed,
            attempts: 1 + below(3, 2),
            ranks,
            rounds,
            epoch: [rounds, 5, 1][seed as usize % 3],
            worker_opens: below(4, 2) == 0,
            report_lag: below(5, 4),
            wrapping_rank: (seed % 4 < 2).then(|| below(6, ranks)),
        }
    }

    fn record(self, recording: &Recording, rank: u64, first_ns: u64) {
        let (mut main, mut worker) = (recording.thread("main"), recording.thread("worker"));
        for round in 0..self.rounds {
            let below = |salt, limit| [round, rank, salt, 1].into_iter().fold(self.seed, mix) % limit;
            let (id, name, start) =
                (round % self.epoch, format!("r{round}"), first_ns + round * ROUND_NS + below(1, MS));
            let step = main.step(id, start..start + 6 * MS + below(2, 2 * MS), |main| {
                main.point(Site::new(EventKind::Launch, &name), start, &[(key::CORRELATION, (round % 7).into())]);
                (0..1 + below(3, 4))
                    .for_each(|n| main.span(Site::activity(&name, "Op"), start + n * MS..start + (n + 1) * MS, &[]));
                let fillers = if self.wrapping_rank == Some(rank) { 500 } else { 0 };
                (0..fillers).for_each(|_| main.point(Site::instant(&name), start + 5 * MS, &[]));
            });
            let (work, during) = (Site::activity(&name, "Work"), start + MS..start + 2 * MS + below(4, MS));
            if self.worker_opens {
                worker.step(id, start..start + 5 * MS, |worker| worker.span(work, during, &[]));
            } else {
                let by_id = below(5, 2) == 0 && self.wrapping_rank.is_none();
                worker.enter(if by_id { StepState { id, serial: StepState::BY_ID, ..StepState::NONE } } else { step });
                worker.span(work, during, &[]);
            }
            if let Some(launched) = round.checked_sub(self.report_lag) {
                let (ran, at) = (first_ns + launched * ROUND_NS + 2 * MS, start + 5 * MS);
                let facts = [
                    (key::CORRELATION, (launched % 7).into()),
                    (key::START, Value::Unix(ran)),
                    (key::END, Value::Unix(ran + MS)),
                ];
                worker.span(Site::new(EventKind::DeviceWork, &format!("r{launched}")), at..at, &facts);
            }
        }
    }

    /// Returns the folders of its processes.
    fn write(self, dir: &Path) -> Vec<PathBuf> {
        let write = |(attempt, rank): (u64, u64)| {
            let first_ns = attempt * ATTEMPT_NS;
            let process = Process::new().run("job").rank(rank).ranks(self.ranks).restarts(attempt).started_ns(first_ns);
            let process = process.buffer_bytes(if self.wrapping_rank == Some(rank) { 16 << 10 } else { 1 << 20 });
            process.write(dir, |recording| self.record(recording, rank, first_ns))
        };
        (0..self.attempts).flat_map(|attempt| (0..self.ranks).map(move |rank| (attempt, rank))).map(write).collect()
    }
}

fn load(folders: &[PathBuf]) -> Run {
    let catalog = Catalog::open(folders).unwrap();
    catalog.load_attempts(catalog.runs()[0].attempts().last())
}

/// What a step holds: how many events of each name and kind.
type Contents = BTreeMap<(String, &'static str), u64>;

fn count(contents: &Contents, kinds: &[&str]) -> u64 {
    contents.iter().filter(|((_, kind), _)| kinds.is_empty() || kinds.contains(kind)).map(|(_, count)| count).sum()
}

/// The contents of each step by the index, which must be one round's events, and all of those.
fn contents_by_index(job: Job, run: &Run) -> Vec<Contents> {
    let (mut all, mut step_of_round) = (vec![Contents::new(); run.steps().len()], BTreeMap::new());
    run.scan(&Selection::default(), &mut |batch: &Batch<'_>| {
        for event in batch.events().filter(|event| event.kind() != EventKind::Step) {
            let step = run.steps().of(&event).map(|number| number.index());
            let has_lost_launch = event.kind() == EventKind::DeviceWork && run.launch_of(&event).is_none();
            let has_wrapped = event.process().description().rank == job.wrapping_rank;
            assert!(has_wrapped || !has_lost_launch, "{job:?}");
            // What is left of a repeated step without its span may be too little to join it by.
            if !(has_lost_launch || has_wrapped && job.epoch < job.rounds) {
                assert_eq!(*step_of_round.entry(event.name().to_owned()).or_insert(step), step, "{event:?} of {job:?}");
            }
            step.into_iter()
                .for_each(|step| *all[step].entry((event.name().to_owned(), event.kind().as_str())).or_default() += 1);
        }
    });
    assert_eq!(step_of_round.values().flatten().collect::<BTreeSet<_>>().len(), step_of_round.len(), "{job:?}");
    if job.wrapping_rank.is_none() {
        assert_eq!(all.len() as u64, job.rounds, "{job:?}");
    }
    all
}

/// For each step's number, how many events the Parquet export has in it.
fn counts_in_parquet(dir: &Path) -> BTreeMap<i64, u64> {
    let (tables, mut counts) = (tempfile::tempdir().unwrap(), BTreeMap::new());
    steptrace(&["export", "-f", "parquet", "-o", tables.path().to_str().unwrap()], dir).exits(0);
    let inside = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in inside(tables.path().join("spans")).flat_map(inside).flat_map(inside) {
        for row in SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap() {
            if let Some((_, Field::Long(number))) =
                row.unwrap().get_column_iter().find(|(name, _)| *name == "step_number")
            {
                *counts.entry(*number).or_default() += 1;
            }
        }
    }
    counts
}

fn check_agreement(job: Job, dir: &Path, run: &Run) {
    let (contents, listed, in_parquet) = (contents_by_index(job, run), json(&["steps"], dir), counts_in_parquet(dir));
    let all_stats = stepstats::Steps::decode(run, &Selection::default());
    assert_eq!([items(&listed["steps"]).len(), all_stats.iter().len()], [contents.len(); 2], "{job:?}");
    for ((step, contents), stats) in run.steps().iter().zip(&contents).zip(all_stats.iter()) {
        let (row, mut selection) = (&listed["steps"][step.number.index()], Selection::default());
        assert_eq!(
            [&row["event_count"], &row["op_count"]],
            [count(contents, &[]), count(contents, &["activity"])],
            "{job:?}"
        );
        assert_eq!(
            in_parquet.get(&(step.number.index() as i64)).copied().unwrap_or(0),
            count(contents, &[]),
            "{job:?}"
        );

        selection.steps = vec![step.number];
        let (found, mut summed) =
            (summary(run, &selection, &Context::default().with_threads(1)).unwrap(), Contents::new());
        let spans = found.names.iter().map(|name| (&name.row, name.totals.durations.count()));
        for (row, count) in spans.chain(found.points.iter().map(|point| (&point.row, point.count))) {
            *summed.entry((row.name.as_deref().unwrap().to_owned(), row.kind.as_str())).or_default() += count;
        }
        summed.retain(|(_, kind), _| *kind != "step");
        assert_eq!(&summed, contents, "{job:?}");

        let mut nodes = Contents::new();
        for node in stats.step_stats().dev_stats.into_iter().flat_map(|device| device.node_stats) {
            let key = node
                .node_name
                .strip_suffix(":Kernel")
                .map_or((&*node.node_name, "activity"), |name| (name, "device_work"));
            *nodes.entry((key.0.to_owned(), key.1)).or_default() += 1;
        }
        summed.retain(|(_, kind), _| ["activity", "device_work"].contains(kind));
        assert_eq!(nodes, summed, "{job:?}");
    }

    // Every command means the same step by an id.
    let (id, at) =
        (job.rounds.saturating_sub(2) % job.epoch, |id| run.steps().iter().rfind(|step| step.id == id).unwrap());
    let (step, flags) = (at(id), ["--step", &id.to_string()]);
    let (contents, of) = (&contents[step.number.index()], |command| json(&[&[command], &flags[..]].concat(), dir));
    assert_eq!(items(&of("steps")["steps"]), [listed["steps"][step.number.index()].clone()], "{job:?}");
    let ops = items(&of("summary")["op_types"]).iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>();
    assert_eq!(ops, count(contents, &["activity"]), "{job:?}");
    let explained = &of("explain")["step"];
    assert_eq!(explained["duration_ns"], step.duration_ns(), "{job:?}");
    let on_path: Vec<_> = items(&explained["critical_path"]).iter().filter_map(|part| part["name"].as_str()).collect();
    assert!(
        !on_path.is_empty() && on_path.iter().all(|name| contents.keys().any(|key| key.0 == *name)),
        "{on_path:?} {job:?}"
    );
}

fn results(folders: &[PathBuf], threads: usize) -> [Json; 3] {
    let (run, all, context) = (load(folders), Selection::default(), Context::default().with_threads(threads));
    [
        to_value(steps(&run, &all, &context).unwrap()),
        to_value(summary(&run, &all, &context).unwrap()),
        to_value(diff([&run; 2], [&all; 2], &context).unwrap()),
    ]
    .map(Result::unwrap)
}

#[test]
fn commands_agree_on_each_step_and_depend_on_neither_threads_nor_the_order_of_files() {
    for job in (0..12).map(Job::new) {
        let dir = tempfile::tempdir().unwrap();
        let folders = job.write(dir.path());
        let (loaded, reversed) = (load(&folders), folders.iter().rev().cloned().collect::<Vec<_>>());
        assert_eq!(loaded.processes().len() as u64, job.ranks, "{job:?}");
        assert_eq!(loaded.steps().report().events.overwritten > 0, job.wrapping_rank.is_some(), "{job:?}");
        check_agreement(job, dir.path(), &loaded);
        assert_eq!(results(&folders, 1), results(&reversed, 5), "{job:?}");
        for words in [&["explain", "--json"][..], &["stepstats", "--merged"]] {
            let of = |folders| run(command().args(words).args(folders)).exits(0).stdout;
            // A new process inherits the processors of the thread that starts it, and takes a thread for each.
            let on_one_processor =
                std::thread::scope(|scope| scope.spawn(|| (keep_to_one_processor(), of(&reversed)).1).join());
            assert_eq!(of(&folders), on_one_processor.unwrap(), "{words:?} {job:?}");
        }
    }
}

fn keep_to_one_processor() {
    // SAFETY: zeros are an empty set, the size is the set's, and a processor's number is below `CPU_SETSIZE`.
    #[cfg(target_os = "linux")]
    unsafe {
        let mut one = std::mem::zeroed::<libc::cpu_set_t>();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
    }
}
