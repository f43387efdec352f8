//! The peak memory of every command on a recording of very many steps.

use std::path::Path;

use crate::measure::run;

const TARGET_MIB: f64 = 256.0;

/// `scratch` takes the outputs that must be files. All others are read and thrown away.
pub fn measure(recording: &Path, steps: u64, scratch: &Path) {
    let (file, middle) = (scratch.join("output"), (steps / 2).to_string());
    let (file, recording_text) = (file.to_str().expect("a plain path"), recording.to_str().expect("a plain path"));
    let commands: [&[&str]; 17] = [
        &["info"],
        &["summary"],
        &["summary", "--step", &middle],
        &["steps"],
        &["steps", "--json"],
        &["stacks"],
        &["explain"],
        &["diff", recording_text],
        &["diff", "1", &middle],
        &["stepstats"],
        // A file for each step would measure the file system.
        &["stepstats", "--each", "--format", "tensorboard", "-o", "-"],
        &["report", "-o", "-"],
        &["export", "--format", "perfetto", "-o", "-"],
        &["export", "--format", "chrome", "-o", "-"],
        &["export", "--format", "xspace", "-o", "-", "--step", &middle],
        &["export", "--format", "folded", "-o", "-"],
        &["export", "--format", "parquet", "-o", file],
    ];
    measure_each(recording, steps, &commands);
}

/// The same for the options that read fields, on steps that have some.
pub fn measure_fields(recording: &Path, steps: u64) {
    let commands: [&[&str]; 7] = [
        &["summary", "--by", "score"],
        &["summary", "--by", "time:10ms"],
        &["summary", "--by", "score", "--where", "tenant=eu-*", "--where", "score>0.5"],
        &["steps", "--sort", "duration", "--top", "10"],
        &["steps", "--sort", "duration", "--top", "0", "--where", "score>0.01"],
        &["explain", "--where", "score>0.5"],
        &["diff", "--where", "score>0.5", "..100", "101.."],
    ];
    measure_each(recording, steps, &commands);
}

fn measure_each(recording: &Path, steps: u64, commands: &[&[&str]]) {
    println!("\n{steps} steps; the target is {TARGET_MIB} MiB\n{:>8} {:>7}  command", "peak MiB", "CPU s");
    for words in commands {
        let (_, cost) = run(words, recording, 2, |out| std::io::copy(out, &mut std::io::sink()).expect("output"));
        let miss = if cost.peak_mib > TARGET_MIB { "  MISSED" } else { "" };
        println!("{:>8.0} {:>7.1}  {}{miss}", cost.peak_mib, cost.cpu_ns / 1e9, words.join(" "));
    }
}
