//! The real recordings that `fuzz/run` starts from.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use steptrace_testkit::{Recorded, Scenario, packed};
use tempfile::tempdir;

use crate::tool::{json, steptrace};

/// A little of everything that can be recorded. With `laps`, the ring wraps inside open spans.
fn record_everything(laps: u64) {
    let _outer = steptrace::region!("serve", port = 80, shape = [2i64, 3].as_slice());
    let _pending = steptrace::transfer!("never", from: "a", to: "b", id: 7);
    (0..laps * 40).for_each(|n| steptrace::instant!("filler", zeros = [0u64; 100].as_slice(), n = n));
    for id in [0, 1, 1] {
        let step = steptrace::step!(id, session: "train");
        let (context, flow) = (step.context(), steptrace::schedule!("work"));
        let reduce = steptrace::collective!("AllReduce", group: "dp", size: 2, seq: id, bytes: 64);
        steptrace::sent!("x", from: "a", to: "b", bytes: 8);
        let work = move || {
            let (_in_step, _run) = (context.enter(), steptrace::region!("work", category: RunClosure, follows: flow));
            let op = steptrace::annotation!(format!("conv{id}"), "Conv2D");
            op.kernel_start();
            op.input("x:0");
            op.output(steptrace::Output::new(0, steptrace::DataType::F32, &[2, 3]));
            let _ = op.allocate("cpu", 24);
            steptrace::launch!("gemm", correlation: id);
            steptrace::transfer!("x", from: "a", to: "b").bytes(8);
            reduce.fail("timeout");
        };
        std::thread::spawn(work).join().unwrap();
        let (start, end) = (SystemTime::now(), SystemTime::now() + Duration::from_micros(5));
        steptrace::device_work!("gemm", device: "GPU:0", stream: 1, start: start, end: end, correlation: id);
        steptrace::counter!("depth", 0.5);
    }
    std::process::exit(0);
}

fn seeds() -> Vec<Recorded> {
    let record = |laps: u64| {
        let scenario = Scenario::new().label(&laps.to_string()).env("STEPTRACE_RANK", "0");
        scenario.env("STEPTRACE_BUFFER", "64KiB").run(|| record_everything(laps))
    };
    [0, 3].map(record).into()
}

fn folder(recorded: &Recorded) -> PathBuf {
    recorded.dir.read_dir().unwrap().next().unwrap().unwrap().path()
}

#[test]
fn a_seed_unpacks_to_the_same_recording() {
    for recorded in seeds() {
        let copy = tempdir().unwrap();
        packed::unpack(&packed::pack(&folder(&recorded)), true, copy.path());
        assert_eq!(json(&["summary"], &copy), json(&["summary"], &recorded.dir));
    }
}

#[test]
#[ignore = "fuzz/run runs it"]
fn write_seeds() {
    const COMMANDS: u8 = 21;
    for (number, recorded) in seeds().iter().enumerate() {
        let Some(corpus) = std::env::var_os("STEPTRACE_FUZZ_CORPUS") else { return };
        let archive = recorded.dir.with_extension("steptrace");
        steptrace(&["snapshot", "-o", archive.to_str().unwrap()], &recorded.dir).exits(0);
        let inputs = [("recording", packed::pack(&folder(recorded))), ("archive", std::fs::read(archive).unwrap())];
        for (target, input) in inputs {
            let corpus = Path::new(&corpus).join(target);
            std::fs::create_dir_all(&corpus).unwrap();
            for command in 0..COMMANDS {
                let seed = [&u64::from(command).to_le_bytes(), input.as_slice()].concat();
                std::fs::write(corpus.join(format!("seed-{number}-{command}")), seed).unwrap();
            }
        }
    }
}

#[test]
#[ignore = "fuzz/run runs it"]
fn write_seeds_of_traces() {
    let Some(corpus) = std::env::var_os("STEPTRACE_FUZZ_CORPUS").map(|all| Path::new(&all).join("trace")) else {
        return;
    };
    std::fs::create_dir_all(&corpus).unwrap();
    let tool = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut traces: Vec<_> =
        tool.join("../../fuzz/traces").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    traces.push(tool.join("../import/tests/data/slow_step6.pb"));
    for (number, trace) in traces.iter().enumerate() {
        let exported = steptrace(&["export", "-f", "chrome", "-o", "-"], trace).exits(0).stdout.into_bytes();
        for (form, content) in [("given", std::fs::read(trace).unwrap()), ("exported", exported)] {
            for command in [2, 10, 16, 31] {
                std::fs::write(
                    corpus.join(format!("seed-{number}-{form}-{command}")),
                    [&[command], &content[..]].concat(),
                )
                .unwrap();
            }
        }
    }
}
