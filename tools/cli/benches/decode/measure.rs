//! Runs the tool on one recording of each size, and prints what that cost.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use steptrace_testkit::floor::floor_ns;
use tempfile::TempDir;

use crate::input::{self, Counts};
use crate::{count, instructions};

const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_ns: f64,
    wall_ns: f64,
    pub peak_mib: f64,
}

/// The first of the processors that this process may use.
fn processors(count: usize) -> libc::cpu_set_t {
    // SAFETY: zeros are an empty set, the size is the set's, and each number is below `CPU_SETSIZE`.
    unsafe {
        let (mut allowed, mut chosen): (libc::cpu_set_t, libc::cpu_set_t) = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed), 0);
        let numbers = (0..libc::CPU_SETSIZE as usize).filter(|&number| libc::CPU_ISSET(number, &allowed));
        numbers.take(count).for_each(|number| libc::CPU_SET(number, &mut chosen));
        assert_eq!(libc::CPU_COUNT(&chosen) as usize, count, "the benchmark needs two processors");
        chosen
    }
}

/// A command that runs on so many processors.
pub fn command_on(program: &str, cores: usize) -> Command {
    let (mut command, cores) = (Command::new(program), processors(cores));
    // SAFETY: the closure makes one system call, with a set that it owns.
    unsafe {
        command.pre_exec(move || match libc::sched_setaffinity(0, size_of_val(&cores), &cores) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    command
}

/// Runs the tool while `read` takes its output.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and also tells what it used")]
pub fn run(words: &[&str], dir: &Path, cores: usize, read: impl FnOnce(&mut dyn BufRead) -> u64) -> (u64, Cost) {
    let mut command = command_on(env!("CARGO_BIN_EXE_steptrace"), cores);
    let start = Instant::now();
    let mut child = command.args(words).arg(dir).stdout(Stdio::piped()).spawn().expect("the tool starts");
    let counted = read(&mut BufReader::with_capacity(1 << 20, child.stdout.take().expect("a pipe")));
    // SAFETY: zeros are a valid `rusage`, and both pointers are to locals.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert_eq!(status, 0, "steptrace {words:?} failed");
    let ns = |time: libc::timeval| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3;
    let (cpu_ns, wall_ns) = (ns(usage.ru_utime) + ns(usage.ru_stime), start.elapsed().as_nanos() as f64);
    (counted, Cost { cpu_ns, wall_ns, peak_mib: usage.ru_maxrss as f64 / 1024.0 })
}

/// The fastest of some rounds, each of which must find so many spans.
fn summary(options: &[&str], dir: &Path, spans: u64, cores: usize) -> Cost {
    // The output is parsed only once the tool has ended, so that this takes none of its time.
    let round = |_| {
        let mut json = Vec::new();
        let (_, cost) = run(&[&["summary", "--json"], options].concat(), dir, cores, |out| {
            out.read_to_end(&mut json).expect("output") as u64
        });
        assert_eq!(count::summary_spans(&mut json.as_slice()), spans);
        cost
    };
    (0..ROUNDS).map(round).min_by(|one, other| one.wall_ns.total_cmp(&other.wall_ns)).expect("a round")
}

fn export(dir: &Path, counts: Counts, format: &str, count: fn(&mut dyn BufRead) -> u64) -> Cost {
    let (slices, cost) = run(&["export", "--format", format, "-o", "-"], dir, 2, count);
    assert_eq!(slices, counts.spans, "{format}");
    cost
}

fn step_stats(dir: &Path, counts: Counts) -> Cost {
    let folder = dir.with_extension("steps");
    let (_, cost) = run(&["stepstats", "--each", "-o", folder.to_str().expect("a plain path")], dir, 2, |_| 0);
    assert_eq!(count::step_stats_nodes(&folder), counts.nodes);
    cost
}

/// A child's peak memory starts at its parent's, so another process writes the recording.
pub fn written(scratch: &TempDir, shape: &str, size: u64) -> PathBuf {
    let (dir, mut writer) = (scratch.path().join(shape), Command::new(std::env::current_exe().expect("this program")));
    assert!(writer.arg("--write").arg(&dir).args([shape, &size.to_string()]).status().expect("it starts").success());
    dir
}

/// Writes an archive beside a recording.
pub fn archived(dir: &Path) -> PathBuf {
    let archive = dir.with_extension("steptrace");
    run(&["snapshot", "-o", archive.to_str().expect("a plain path")], dir, 1, |_| 0);
    archive
}

fn measure_steps(steps: u64) {
    let scratch = tempfile::tempdir().expect("a temporary folder");
    let dir = written(&scratch, "steps", steps);
    let (of_folder, archive) = (summary(&[], &dir, 3 * steps, 2), archived(&dir));
    let (whole, one) =
        (summary(&[], &archive, 3 * steps, 2), summary(&["--step", &(steps / 2).to_string()], &archive, 3, 2));
    let peak_mib = of_folder.peak_mib.max(whole.peak_mib).max(one.peak_mib);
    println!("\n{steps} steps: summary peaks at {peak_mib:.0} MiB (target 256)");
    println!("summary --step on their archive: {:.1}% of a full read (target 2%)", 100.0 * one.cpu_ns / whole.cpu_ns);
}

fn measure(spans: u64, is_wanted: impl Fn(&str) -> bool) {
    let ((_, counts), scratch) = (Counts::of_about(spans), tempfile::tempdir().expect("a temporary folder"));
    let dir = written(&scratch, "threads", spans);
    let floor_ns = floor_ns();
    println!("\n{} spans; the floor is {floor_ns:.1} ns", counts.spans);
    println!("{:<10} {:>12} {:>8} {:>7} {:>9}", "command", "CPU ns/span", "x floor", "target", "peak MiB");
    let row = |name: &str, target: f64, cost: Cost| {
        let each_ns = cost.cpu_ns / counts.spans as f64;
        println!("{name:<10} {each_ns:>12.1} {:>8.2} {target:>7.1} {:>9.0}", each_ns / floor_ns, cost.peak_mib);
    };
    let summaries = is_wanted("summary").then(|| [1, 2].map(|cores| summary(&[], &dir, counts.spans, cores)));
    summaries.into_iter().for_each(|[_, two_cores]| row("summary", 0.9, two_cores));
    if is_wanted("perfetto") {
        row("perfetto", 2.5, export(&dir, counts, "perfetto", count::perfetto_slices));
    }
    if is_wanted("chrome") {
        row("chrome", 4.0, export(&dir, counts, "chrome", count::chrome_slices));
    }
    if is_wanted("stepstats") {
        row("stepstats", 6.0, step_stats(&dir, counts));
    }
    if let Some(of_threads) = summaries {
        std::fs::remove_dir_all(dir).expect("the recording can be removed");
        let dir = written(&scratch, "one-thread", spans);
        let of_one_thread = [1, 2].map(|cores| summary(&[], &dir, counts.spans, cores));
        row("  1 thread", 0.9, of_one_thread[1]);
        let [threads, one_thread] = [of_threads, of_one_thread].map(|[one, two]| one.wall_ns / two.wall_ns);
        println!(
            "summary on two cores over one: {threads:.2}, and {one_thread:.2} for one thread's events (target 1.7)"
        );
    }
}

pub fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let size = arguments.iter().find_map(|text| text.replace('_', "").parse().ok()).unwrap_or(100_000_000);
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--write", dir, "threads", _] => input::write(dir.as_ref(), Counts::of_about(size).0, input::THREADS),
        ["--write", dir, "one-thread", _] => input::write(dir.as_ref(), Counts::of_about(size).0, 1),
        ["--write", dir, "steps", _] => input::write_short_steps(dir.as_ref(), size),
        ["--write", dir, "requests", _] => input::write_requests(dir.as_ref(), size),
        ["--write", ..] => {
            panic!("--write takes a folder, then threads, one-thread, steps or requests, and then a size")
        }
        ["--instructions"] => instructions::guard(),
        ref words => {
            let names: Vec<_> = words.iter().filter(|text| text.starts_with(char::is_alphabetic)).collect();
            let is_wanted = |name: &str| names.is_empty() || names.contains(&&name);
            if names.is_empty() || names.iter().any(|name| !["steps", "by", "memory"].contains(name)) {
                [size / 10, size].into_iter().for_each(|spans| measure(spans, is_wanted));
            }
            if is_wanted("steps") {
                measure_steps(size / 10);
            }
            if is_wanted("by") {
                crate::grouping::measure(size / 10);
            }
            if names.contains(&&"memory") {
                let scratch = tempfile::tempdir().expect("a temporary folder");
                crate::memory::measure(&written(&scratch, "steps", size / 10), size / 10, scratch.path());
                crate::memory::measure_fields(&written(&scratch, "requests", size / 10), size / 10);
            }
        }
    }
}
