//! What `steptrace record -o` sustains and costs, and how small and quick its archives are.
//!
//! `cargo bench -p steptrace-cli --bench always_on [-- SPANS]`. The default is 200 million spans,
//! which takes about a minute and 1 GB under `target/`.

mod program;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use self::program::{SLICE, STEP_SPANS};

const FULL_SPANS: u64 = 200_000_000;
const MIB: f64 = 1024.0 * 1024.0;

fn tool() -> Command {
    steptrace_testkit::command(env!("CARGO_BIN_EXE_steptrace"))
}

fn output(command: &mut Command) -> Value {
    let output = command.stderr(Stdio::piped()).output().expect("the tool starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).expect("JSON")
}

/// A program that has run under `record -o`.
struct Recorded {
    archive: PathBuf,
    /// What the program measured.
    figures: Value,
    lost: u64,
}

impl Recorded {
    fn new(folder: &Path, workload: &str, spans: u64) -> Self {
        let archive = folder.join(workload);
        let mut record = tool();
        record.args(["record", "--quiet", "-o"]).arg(&archive).arg("--").arg(std::env::current_exe().expect("a path"));
        let figures = output(record.args(["program", workload, &spans.to_string()]));
        let info = output(tool().args(["info", "--json"]).arg(&archive));
        let count = |key: &str| info["events"][key].as_u64().expect("a count");
        assert_eq!((count("written"), info["selected"].as_u64()), (spans + spans / STEP_SPANS, Some(count("decoded"))));
        Self { archive, figures, lost: count("written") - count("decoded") }
    }

    fn figure(&self, key: &str) -> f64 {
        self.figures[key].as_f64().unwrap_or(f64::NAN)
    }

    /// The fastest of three runs of `info`, in seconds. It must select this many events.
    fn time_to_read(&self, filters: &[&str], selected: Option<u64>) -> f64 {
        let time = |_| {
            let start = Instant::now();
            let info = output(tool().args(["info", "--json"]).args(filters).arg(&self.archive));
            assert!(selected.is_none() || info["selected"].as_u64() == selected, "{} selected", info["selected"]);
            start.elapsed().as_secs_f64()
        };
        (0..3).map(time).fold(f64::MAX, f64::min)
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.archive);
    }
}

fn row(case: &str, measured: String, target: Option<(&str, bool)>) {
    let (target, verdict) = target.map_or(("", ""), |(text, is_met)| (text, if is_met { "met" } else { "MISSED" }));
    println!("| {case} | {measured} | {target} | {verdict} |");
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [role, workload, spans] = &words[..]
        && role == "program"
    {
        return program::run(workload, spans.parse().expect("a count"));
    }
    // `cargo test` runs a benchmark without `--bench`, only to see that it works.
    let default = if words.iter().any(|word| word == "--bench") { FULL_SPANS } else { 0 };
    let spans = words.iter().find_map(|word| word.replace('_', "").parse().ok()).unwrap_or(default);
    let share = |part: u64| (spans / part).max(1).next_multiple_of(SLICE);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a folder");
    println!("| Case | Measured | Target | |\n|---|---|---|---|");

    let paced = Recorded::new(folder.path(), "paced", share(1));
    let (rate, lost) = (paced.figure("millions_a_second"), paced.lost);
    let target = ("10 million, none lost", rate >= 10.0 && lost == 0);
    row(&format!("Spans a second, for {} spans", share(1)), format!("{rate:.1} million, {lost} lost"), Some(target));
    let cost = paced.figure("times_floor");
    row("The writer's cost while being drained", format!("{cost:.2} x floor"), Some(("1.25 x", cost <= 1.25)));
    let [early, late] = ["early_bytes", "late_bytes"].map(|key| paced.figure(key) / MIB);
    let target = ("128 MiB, flat", late <= 128.0 && late <= early * 1.25 + 4.0);
    row("Memory of `record`, at a tenth and at the end", format!("{early:.1} and {late:.1} MiB"), Some(target));
    drop(paced);

    for (workload, case) in [("flat_out", "a static name"), ("flat_out_named", "1,000 dynamic names")] {
        let recorded = Recorded::new(folder.path(), workload, share(2));
        let (rate, lost) = (recorded.figure("millions_a_second"), recorded.lost);
        row(&format!("Spans a second with no pause, {case}"), format!("{rate:.1} million, {lost} lost"), None);
    }

    let sized = Recorded::new(folder.path(), "lasting", share(40));
    let bytes = sized.archive.metadata().expect("the archive").len() as f64 / share(40) as f64;
    let target = ("5 bytes", bytes <= 5.0 && sized.lost == 0);
    row("Size, Zipf names and log-normal durations", format!("{bytes:.2} bytes a span"), Some(target));

    let long = Recorded::new(folder.path(), "paced", share(2));
    let (step, whole) = ((share(2) / STEP_SPANS / 2).to_string(), long.time_to_read(&[], None));
    let percent = 100.0 * long.time_to_read(&["--step", &step], (long.lost == 0).then_some(STEP_SPANS + 1)) / whole;
    let measured = format!("{percent:.2}% of {whole:.2} s");
    row(&format!("One step out of {} spans", share(2)), measured, Some(("2%", percent < 2.0 && long.lost == 0)));
}
