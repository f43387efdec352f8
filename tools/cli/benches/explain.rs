//! What `explain` costs against `summary`, and `report` against `explain`.
//!
//! `cargo bench -p steptrace-cli --bench explain -- [SPANS] [STEPS]`
//!
//! It measures the real binary on three generated runs, each at a tenth of its size and whole:
//!
//! - 1,024 ranks on 128 hosts, with `SPANS` spans (100 million by default) in `STEPS` steps (100);
//! - one thread with a tenth as many steps as `SPANS`;
//! - one thread whose steps hold 40,000 spans, each inside the one before.
//!
//! That takes about 3 GB under `TMPDIR`.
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

/// One thread's steps of one op each. The one in the middle is slow.
fn write_many_steps(dir: &Path, steps: u64) {
    Process::new().write(dir, |recording| {
        let (mut main, op, mut now_ns) =
            (recording.thread("main"), recording.site(Site::activity("dense", "MatMul")), 1000);
        for id in 0..steps {
            let end_ns = now_ns + OP_NS + id * 7919 % 500 + if id == steps / 2 { FAULT_NS } else { 0 };
            main.step(id, now_ns..end_ns, |main| main.span(op, now_ns..end_ns, &[]));
            now_ns = end_ns;
        }
    });
}

/// Ten steps of nested spans. In one of them the innermost is slow.
fn write_nested(dir: &Path, depth: u64) {
    Process::new().write(dir, |recording| {
        let (mut main, mut now_ns) = (recording.thread("main"), 1000);
        let [outer, inner] = ["visit", "dense"].map(|name| recording.site(Site::region(name)));
        for id in 0..10 {
            let (step, _) = main.begin_step(id, None, now_ns);
            let open: Vec<_> = (0..depth).map(|level| main.begin(outer, now_ns + 100 * level, &[])).collect();
            let start_ns = now_ns + 100 * depth;
            now_ns = start_ns + OP_NS + if id == 5 { FAULT_NS } else { 0 };
            main.span(inner, start_ns..now_ns, &[]);
            for span in open.into_iter().rev().chain([step]) {
                now_ns += 100;
                main.end(span, now_ns);
            }
        }
    });
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

#[cfg(target_os = "linux")]
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and also tells what it used")]
fn run(words: &[&str], dir: &Path) -> (String, Cost) {
    // A child's peak starts at its parent's, which has held whole rings. This resets it.
    std::fs::write("/proc/self/clear_refs", "5").expect("the peak can be reset");
    let (start, mut command) = (Instant::now(), Command::new(env!("CARGO_BIN_EXE_steptrace")));
    let mut child = command.args(words).arg(dir).stdout(Stdio::piped()).spawn().expect("the tool starts");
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
    (output, Cost { seconds: start.elapsed().as_secs_f64(), cpu_seconds, peak_mib: usage.ru_maxrss as f64 / 1024.0 })
}

/// Prints what each command costs on this run, and returns the CPU time of `explain`. It and the report must find the
/// slow op, which is on `slow_rank`.
#[cfg(target_os = "linux")]
fn measure(dir: &Path, flags: &[&str], slow_rank: Option<u64>) -> f64 {
    const ROUNDS: usize = 2;
    let commands = [&["summary", "--json"][..], &["explain", "--json"], &["report", "-o", "-"]];
    let [(_, summary), (explanation, explain), (page, report)] = commands.map(|command| {
        let rounds = (0..ROUNDS).map(|_| run(&[command, flags].concat(), dir));
        let best = rounds.min_by(|one, other| one.1.cpu_seconds.total_cmp(&other.1.cpu_seconds)).expect("a round");
        let (name, Cost { seconds, cpu_seconds, peak_mib }) = ([&command[..1], flags].concat().join(" "), best.1);
        println!("  {name:<20} {seconds:>7.2} s {cpu_seconds:>7.2} s of CPU {peak_mib:>6.0} MiB");
        best
    });
    let finding = &serde_json::from_str::<Json>(&explanation).expect("JSON")["findings"][0];
    // On clocks that are seconds apart, nothing shows who came last.
    if !flags.contains(&"--no-align") {
        assert!(finding["cause"] == "slow_op" && finding["rank"].as_u64() == slow_rank, "{}", finding["text"]);
        assert!(page.contains("op culprit"), "the report does not mark the slow op");
    }
    println!(
        "  explain / summary: {:.2}; report / explain: {:.2} (target: 1.5); the page has {:.2} MB (10)",
        explain.cpu_seconds / summary.cpu_seconds,
        report.cpu_seconds / explain.cpu_seconds,
        page.len() as f64 / 1e6
    );
    explain.cpu_seconds
}

/// Measures a run at two sizes, in a new folder each.
fn at_both(sizes: [u64; 2], what: &str, measure: impl Fn(&Path, usize) -> f64) {
    let [small, large] = [0, 1].map(|which| {
        println!("{} {what}", sizes[which]);
        measure(tempfile::tempdir().expect("a temporary folder").path(), which)
    });
    println!("{:.1} x as many: explain takes {:.1} x\n", sizes[1] as f64 / sizes[0] as f64, large / small);
}

#[cfg(target_os = "linux")]
fn main() {
    let numbers: Vec<u64> = std::env::args().skip(1).filter_map(|word| word.replace('_', "").parse().ok()).collect();
    let (spans, steps) = (*numbers.first().unwrap_or(&100_000_000), *numbers.get(1).unwrap_or(&100).max(&10));
    let ops_per_part = |steps: u64| (spans / RANKS / steps / PARTS).max(3) - 2;
    let whole = Job { steps, ops_per_part: ops_per_part(steps) };
    let tenth = match steps {
        100.. => Job { steps: steps / 10, ..whole },
        _ => Job { steps, ops_per_part: ops_per_part(steps * 10) },
    };
    let jobs = [tenth, whole];
    at_both(jobs.map(Job::spans), "spans on 1,024 ranks (target: 2 x summary, 512 MiB)", |dir, which| {
        (0..RANKS).for_each(|rank| jobs[which].write_rank(dir, rank));
        // Every command pays for aligning the clocks, which a job on one host does not.
        measure(dir, &["--no-align"], Some(SLOW_RANK));
        measure(dir, &[], Some(SLOW_RANK))
    });
    let counts = [spans / 100, spans / 10];
    at_both(counts, "steps (target: 256 MiB)", |dir, which| {
        write_many_steps(dir, counts[which]);
        measure(dir, &[], None)
    });
    let depths = [4000, 40_000];
    at_both(depths, "nested spans", |dir, which| {
        write_nested(dir, depths[which]);
        measure(dir, &[], None)
    });
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("this benchmark needs Linux");
}
