//! steptrace beside other recorders, in identical loops, as ratios to the floor of the same run.
//!
//! ```sh
//! cargo run --release --manifest-path benches/peers/Cargo.toml [-- ROUNDS [SPANS]]
//! ```
//!
//! Every measurement is a process of its own. A round runs each case on every peer in turn, and the
//! tables give the medians of the rounds. It needs Linux and a C++ compiler.

mod measure;
mod peers;
mod report;

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use measure::{Case, FRAME, Job};
use peers::{ENTRIES, Entry};

const CHILD: &str = "PEERS_CHILD";
const JOBS: [Job; 9] = [
    Job::Off(Case::Static),
    Job::Off(Case::Number),
    Job::Off(Case::Dynamic),
    Job::On(Case::Static, 1),
    Job::On(Case::Number, 1),
    Job::On(Case::Dynamic, 1),
    Job::On(Case::Static, 2),
    Job::Latency,
    Job::Kill,
];

/// For each peer, job and figure, its value in each round.
type Samples = BTreeMap<(&'static str, Job, String), Vec<f64>>;

/// Runs one job in a child, and returns its figures. There are none if the peer cannot do the job.
fn in_child(entry: usize, job: usize, spans: u64) -> Vec<(String, f64)> {
    let Entry { name, is_on_disk, kept, .. } = ENTRIES[entry];
    let program = std::env::current_exe().expect("this program");
    let parent = if is_on_disk { program.parent().expect("a folder") } else { Path::new("/dev/shm") };
    let folder = tempfile::tempdir_in(parent).expect("a temporary folder");
    let mut child = Command::new(&program);
    child.env_clear().env(CHILD, format!("{entry} {job} {spans}")).current_dir(folder.path());
    let output = child.output().expect("a child");
    if JOBS[job] == Job::Kill && output.status.signal() == Some(libc::SIGKILL) {
        return vec![("recorded".to_owned(), kept(folder.path()).spans as f64 / spans as f64)];
    }
    assert!(output.status.success(), "{name}, {:?}: {}", JOBS[job], String::from_utf8_lossy(&output.stderr));
    let figure =
        |line: &str| line.split_once('=').and_then(|(name, value)| Some((name.to_owned(), value.parse().ok()?)));
    String::from_utf8_lossy(&output.stdout).lines().filter_map(figure).collect()
}

fn main() {
    if let Ok(task) = std::env::var(CHILD) {
        let numbers: Vec<usize> = task.split(' ').map(|word| word.parse().expect("a number")).collect();
        for (name, value) in (ENTRIES[numbers[0]].run)(JOBS[numbers[1]], numbers[2] as u64) {
            println!("{name}={value}");
        }
        return;
    }
    let argument = |index, default| match std::env::args().nth(index).map(|text| text.parse::<u64>()) {
        None => default,
        Some(Ok(number @ 1..)) => number,
        Some(_) => {
            eprintln!("The arguments are [ROUNDS [SPANS]], each a number from 1 up.");
            std::process::exit(2)
        }
    };
    let (rounds, spans) = (argument(1, 5), argument(2, 100_000).next_multiple_of(FRAME));

    let mut samples = Samples::new();
    for round in 0..rounds {
        eprintln!("round {} of {rounds}", round + 1);
        for (job, &key) in JOBS.iter().enumerate() {
            // Each round starts with another peer, so that none always follows the same one.
            for entry in (0..ENTRIES.len()).map(|index| (index + round as usize) % ENTRIES.len()) {
                for (figure, value) in in_child(entry, job, spans) {
                    samples.entry((ENTRIES[entry].name, key, figure)).or_default().push(value);
                }
            }
        }
    }
    report::print(&samples, rounds, spans);
}
