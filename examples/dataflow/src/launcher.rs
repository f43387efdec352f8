//! Starts the workers and tells them each other's ports.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::fault::Plan;

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.fault.is_none() || options.workers > 1, "--fault needs at least two workers");
    if let Some(planted) = Plan::new(options).describe() {
        println!("{planted}");
    }
    // The workers' recordings belong together because they share a run id.
    let run = std::env::var("STEPTRACE_RUN").unwrap_or_else(|_| format!("dataflow-{:08x}", fastrand::u32(..)));
    let start = |rank: u8| {
        Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .args(["--rank", &rank.to_string()])
            .env("STEPTRACE_RUN", &run)
            .envs(["STEPTRACE_RANK", "RANK"].map(|name| (name, rank.to_string())))
            .env("WORLD_SIZE", options.workers.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
    };
    let mut workers = (0..options.workers).map(start).collect::<Result<Vec<_>, _>>()?;
    // A worker exits when its input closes, so none outlives the launcher.
    let mut inputs: Vec<_> = workers.iter_mut().filter_map(|worker| worker.stdin.take()).collect();
    let mut outputs: Vec<_> =
        workers.iter_mut().filter_map(|worker| worker.stdout.take()).map(BufReader::new).collect();

    let mut ports = String::new();
    for output in &mut outputs {
        ensure!(output.read_line(&mut ports)? > 0, "a worker did not start");
    }
    for input in &mut inputs {
        writeln!(input, "{}", ports.replace('\n', " "))?;
    }

    let (finished, results) = std::sync::mpsc::channel();
    for (rank, (mut worker, mut output)) in workers.into_iter().zip(outputs).enumerate() {
        let finished = finished.clone();
        std::thread::spawn(move || {
            let mut text = String::new();
            let status = output.read_to_string(&mut text).and_then(|_| worker.wait());
            finished.send((rank, status, text))
        });
    }
    let mut failed = None;
    for (rank, status, text) in results.iter().take(options.workers.into()) {
        // The reader may have left, as `head` does.
        let _ = std::io::stdout().write_all(text.as_bytes());
        if !status.context("waiting for a worker")?.success() && failed.is_none() {
            failed = Some(rank);
            // The others get a moment to notice by themselves, and to record what they were waiting for.
            let inputs = std::mem::take(&mut inputs);
            std::thread::spawn(move || {
                std::thread::sleep(std::time::Duration::from_secs(5));
                drop(inputs);
            });
        }
    }
    failed.map_or(Ok(()), |rank| Err(anyhow::anyhow!("worker {rank} failed")))
}
