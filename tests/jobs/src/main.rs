//! Scores `explain` on simulated jobs. It exits with 1 if a target is missed.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use steptrace_jobs::{Job, Scores, Verdict};

/// Scores `explain` on simulated jobs
#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds
    #[arg(long, default_value_t = 2000)]
    jobs: u64,
    /// Only the jobs whose description has this text, such as "shape pool" or "pattern drift". Repeat it to narrow
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Print what was expected and what was said, for each job that fails
    #[arg(long)]
    failures: bool,
    /// Print all about this one job
    #[arg(long)]
    seed: Option<u64>,
    /// Also write that job's recordings to this folder, for the tool to read
    #[arg(long, requires = "seed", value_name = "FOLDER")]
    save: Option<PathBuf>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(seed) = arguments.seed {
        let job = Job::new(seed);
        arguments.save.iter().for_each(|dir| job.save(dir));
        let explanation = job.explain();
        let verdict = Verdict::of(&job, &explanation);
        println!("{job:#}\n{verdict}{}\n{:?}", explanation["text"], verdict.failures());
        return ExitCode::from(u8::from(!verdict.failures().is_empty()));
    }
    let mut scores = Scores::default();
    let is_wanted = |job: &Job| arguments.only.iter().all(|text| job.to_string().contains(text));
    for job in (arguments.from..arguments.from + arguments.jobs).map(Job::new).filter(is_wanted) {
        let explanation = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job.explain()));
        let verdict = Verdict::of(&job, &explanation.unwrap_or_else(|_| panic!("no answer for {job}")));
        if arguments.failures && !verdict.failures().is_empty() {
            print!("{} {job}\n{verdict}", verdict.failures().join(" "));
        }
        scores.add(&job, &verdict);
    }
    print!("{scores}");
    ExitCode::from(u8::from(!scores.total.meets_targets()))
}
