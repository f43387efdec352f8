//! What `explain` costs against `summary`, on a generated job of 1,024 ranks on 128 hosts.
//!
//! `cargo bench -p steptrace-cli --bench explain -- [SPANS] [STEPS]`
//!
//! It measures the real binary at a tenth of `SPANS` and at `SPANS`, 100 million by default, in 100
//! steps by default. That takes about 3 GB under `TMPDIR`.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value as Json;
use steptrace_testkit::synthetic::{Clock, EventKind, Process, Site, key};

const RANKS: u64 = 1024;
const RANKS_PER_HOST: u64 = 8;
const SLOW_RANK: u64 = 613;
/// A step has this many parts, each of which is ops, a transfer from the next rank and an all-reduce.
const PARTS: u64 = 4;
const OP_NS: u64 = 10_000;
const LATENCY_NS: u64 = 30_000;
const FAULT_NS: u64 = 900_000_000;

#[derive(Clone, Copy)]
struct Job {
    steps: u64,
    ops_per_part: u64,
}

impl Job {
    fn spans(self) -> u64 {
        RANKS * self.steps * (1 + PARTS * (self.ops_per_part + 2))
    }

    fn write_rank(self, dir: &Path, rank: u64) {
        let host = rank / RANKS_PER_HOST;
        let clock =
            Clock::new().offset_ns((host * 7919 % 1200) as i64 * 10_000_000).drift_ppm((host * 37 % 100) as f64);
        let process = Process::new().run("job").rank(rank).ranks(RANKS).host(&format!("host{host}")).clock(clock);
        process.write(dir, |recording| {
            let op = |op| recording.site(Site::activity(&format!("layer{op}/dense"), "MatMul"));
            let ops: Vec<_> = (0..PARTS * self.ops_per_part).map(op).collect();
            let [before, here, next] = [RANKS - 1, 0, 1].map(|by| format!("gpu{}", (rank + by) % RANKS));
            let [sent, transfer, reduce] =
                [Site::new(EventKind::Sent, "halo"), Site::transfer("halo"), Site::collective("AllReduce")]
                    .map(|site| recording.site(site));
            let (mut main, mut now_ns) = (recording.thread("main"), 1000);
            for id in 0..self.steps {
                let (step, _) = main.begin_step(id, None, now_ns);
                for (part, ops) in (0..).zip(ops.chunks(self.ops_per_part as usize)) {
                    let fault_ns = if (id, part) == (self.steps / 2, 1) { FAULT_NS } else { 0 };
                    let late_ns = |rank: u64| if rank % RANKS == SLOW_RANK { fault_ns } else { 0 };
                    let (computed_ns, mut extra_ns) = (now_ns + self.ops_per_part * OP_NS, late_ns(rank));
                    for &op in ops {
                        let end_ns = now_ns + OP_NS + std::mem::take(&mut extra_ns);
                        main.span(op, now_ns + (rank + id) % 50..end_ns, &[]);
                        now_ns = end_ns;
                    }
                    let route = |from, to| [(key::FROM, from), (key::TO, to), (key::ID, part.into())];
                    let arrived_ns = computed_ns + late_ns(rank).max(late_ns(rank + 1)) + LATENCY_NS;
                    main.point(sent, now_ns, &route(here.as_str().into(), before.as_str().into()));
                    main.span(transfer, now_ns..arrived_ns, &route(next.as_str().into(), here.as_str().into()));
                    now_ns = computed_ns + fault_ns + 3 * LATENCY_NS;
                    let call =
                        [(key::GROUP, "all".into()), (key::SEQ, (id * PARTS + part).into()), (key::SIZE, RANKS.into())];
                    main.span(reduce, arrived_ns..now_ns, &call);
                }
                main.end(step, now_ns);
            }
        });
    }
}

struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

#[cfg(target_os = "linux")]
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and also tells what it used")]
fn run(words: &[&str], dir: &Path) -> (Json, Cost) {
    let (start, mut command) = (Instant::now(), Command::new(env!("CARGO_BIN_EXE_steptrace")));
    let mut child = command.args(words).arg("--json").arg(dir).stdout(Stdio::piped()).spawn().expect("the tool starts");
    let output = std::io::read_to_string(child.stdout.take().expect("a pipe")).expect("text");
    // SAFETY: zeros are a valid `rusage`, and both pointers are to locals.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert_eq!(status, 0, "steptrace {words:?} failed");
    let cpu_seconds =
        [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum();
    let cost = Cost { seconds: start.elapsed().as_secs_f64(), cpu_seconds, peak_mib: usage.ru_maxrss as f64 / 1024.0 };
    (serde_json::from_str(&output).expect("JSON"), cost)
}

/// Returns the seconds that `summary` and `explain` took.
#[cfg(target_os = "linux")]
fn measure(job: Job) -> [f64; 2] {
    const ROUNDS: usize = 2;
    let dir = tempfile::tempdir().expect("a temporary folder");
    (0..RANKS).for_each(|rank| job.write_rank(dir.path(), rank));
    println!("\n{} spans in {} steps", job.spans(), job.steps);
    let best = |words: &[&str]| {
        let rounds = (0..ROUNDS).map(|_| run(words, dir.path()));
        let (found, cost) = rounds.min_by(|one, other| one.1.seconds.total_cmp(&other.1.seconds)).expect("a round");
        assert_eq!(found["events"]["decoded"], job.spans() + RANKS * job.steps * PARTS);
        let (name, Cost { seconds, cpu_seconds, peak_mib }) = (words.join(" "), &cost);
        println!("{name:<20} {seconds:>7.2} s {cpu_seconds:>7.2} s of CPU {peak_mib:>6.0} MiB");
        (found["findings"][0].clone(), cost)
    };
    let ((_, summary), (finding, explain)) = (best(&["summary"]), best(&["explain"]));
    assert!(finding["cause"] == "slow_op" && finding["rank"] == SLOW_RANK, "{finding:#}");
    // Both commands pay for aligning the clocks, which a job on one host does not.
    let [bare_summary, bare_explain] = ["summary", "explain"].map(|command| best(&[command, "--no-align"]).1);
    println!(
        "explain / summary: {:.2}, and {:.2} without alignment (target: 3, within 1,024 MiB)",
        explain.seconds / summary.seconds,
        bare_explain.seconds / bare_summary.seconds
    );
    let page = dir.path().join("report.html");
    let status =
        Command::new(env!("CARGO_BIN_EXE_steptrace")).arg("report").arg(dir.path()).arg("-o").arg(&page).status();
    assert!(status.expect("the tool starts").success(), "steptrace report failed");
    let page = std::fs::read_to_string(page).expect("the report is text");
    // The rank before it waits for its tensor, so the two reach the all-reduce together.
    let is_straggler = |rank| page.contains(&format!("rank {rank} (straggler)"));
    assert!(is_straggler(SLOW_RANK) || is_straggler(SLOW_RANK - 1), "the report does not name the straggler");
    assert!(page.to_lowercase().contains(&format!("rank {SLOW_RANK}")), "the report does not name the slow rank");
    println!("report: {:.2} MB (target: under 10)", page.len() as f64 / 1e6);
    [summary.seconds, explain.seconds]
}

#[cfg(target_os = "linux")]
fn main() {
    let numbers: Vec<u64> = std::env::args().skip(1).filter_map(|word| word.replace('_', "").parse().ok()).collect();
    let (spans, steps) = (*numbers.first().unwrap_or(&100_000_000), *numbers.get(1).unwrap_or(&100).max(&3));
    let ops_per_part = |steps: u64| (spans / RANKS / steps / PARTS).max(3) - 2;
    let whole = Job { steps, ops_per_part: ops_per_part(steps) };
    let tenth = if steps >= 30 {
        Job { steps: steps / 10, ..whole }
    } else {
        Job { steps, ops_per_part: ops_per_part(steps * 10) }
    };
    let (small, large) = (measure(tenth), measure(whole));
    let growth = whole.spans() as f64 / tenth.spans() as f64;
    println!(
        "\n{growth:.1} x the spans: summary takes {:.1} x, explain {:.1} x",
        large[0] / small[0],
        large[1] / small[1]
    );
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("this benchmark needs Linux");
}
