//! Runs the tool on one recording of each size, and prints what that cost.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use steptrace_testkit::floor::floor_ns;

use crate::count;
use crate::input::{self, Counts};

const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
struct Cost {
    cpu_ns: f64,
    wall_ns: f64,
    peak_mib: f64,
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

/// Runs the tool while `read` takes its output.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and also tells what it used")]
fn run(words: &[&str], dir: &Path, cores: usize, read: impl FnOnce(&mut dyn BufRead) -> u64) -> (u64, Cost) {
    let (mut command, cores) = (Command::new(env!("CARGO_BIN_EXE_steptrace")), processors(cores));
    // SAFETY: the closure makes one system call, with a set that it owns.
    unsafe {
        command.pre_exec(move || match libc::sched_setaffinity(0, size_of_val(&cores), &cores) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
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

fn summary(dir: &Path, counts: Counts, cores: usize) -> Cost {
    // The output is parsed only once the tool has ended, so that this takes none of its time.
    let round = |_| {
        let mut json = Vec::new();
        let (_, cost) =
            run(&["summary", "--json"], dir, cores, |out| out.read_to_end(&mut json).expect("output") as u64);
        assert_eq!(count::summary_spans(&mut json.as_slice()), counts.spans);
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

fn measure(spans: u64, is_wanted: impl Fn(&str) -> bool) {
    let ((_, counts), scratch) = (Counts::of_about(spans), tempfile::tempdir().expect("a temporary folder"));
    let dir = scratch.path().join("recording");
    // A child's peak memory starts at its parent's, so another process writes the recording.
    let mut writer = Command::new(std::env::current_exe().expect("this program"));
    assert!(writer.arg("--write").arg(&dir).arg(spans.to_string()).status().expect("it starts").success());
    let floor_ns = floor_ns();
    println!("\n{} spans; the floor is {floor_ns:.1} ns", counts.spans);
    println!("{:<10} {:>12} {:>8} {:>7} {:>9}", "command", "CPU ns/span", "x floor", "target", "peak MiB");
    let row = |name: &str, target: f64, cost: Cost| {
        let each_ns = cost.cpu_ns / counts.spans as f64;
        println!("{name:<10} {each_ns:>12.1} {:>8.2} {target:>7.1} {:>9.0}", each_ns / floor_ns, cost.peak_mib);
    };
    let summaries = is_wanted("summary").then(|| [1, 2].map(|cores| summary(&dir, counts, cores)));
    summaries.into_iter().for_each(|[_, two_cores]| row("summary", 0.5, two_cores));
    if is_wanted("perfetto") {
        row("perfetto", 3.0, export(&dir, counts, "perfetto", count::perfetto_slices));
    }
    if is_wanted("chrome") {
        row("chrome", 5.0, export(&dir, counts, "chrome", count::chrome_slices));
    }
    if is_wanted("stepstats") {
        row("stepstats", 8.0, step_stats(&dir, counts));
    }
    if let Some([one, two]) = summaries {
        println!("summary on two cores: {:.2} times the speed of one (target 1.7)", one.wall_ns / two.wall_ns);
    }
}

pub fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let spans = arguments.iter().find_map(|text| text.replace('_', "").parse().ok()).unwrap_or(100_000_000);
    match arguments.as_slice() {
        [flag, dir, ..] if flag == "--write" => input::write(dir.as_ref(), Counts::of_about(spans).0),
        _ => {
            let names: Vec<_> = arguments.iter().filter(|text| text.starts_with(char::is_alphabetic)).collect();
            let is_wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| *wanted == name);
            [spans / 10, spans].into_iter().for_each(|spans| measure(spans, is_wanted));
        }
    }
}
