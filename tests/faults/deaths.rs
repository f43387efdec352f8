//! Every way for a process to end.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;

use steptrace::{collective, region, step, transfer};
use steptrace_decode::{State, Status};

use crate::support::{Launch, case, os, program, states, ticks};

fn overflow(depth: u64) -> u64 {
    let _frame = region!("frame");
    if black_box(true) { black_box([overflow(depth + 1); 64])[0] } else { depth }
}

fn die(how: &str) {
    extern "C" fn cannot_unwind() {
        panic!("on purpose");
    }
    let killed_by = |signal| os::signal(std::process::id(), signal);
    os::limit(libc::RLIMIT_CORE, 0);
    match how {
        "exit" => std::process::exit(3),
        "_exit" => os::exit_at_once(3),
        "abort" => std::process::abort(),
        "panic" => panic!("on purpose"),
        "panic that aborts" => cannot_unwind(),
        "stack overflow" => {
            _ = std::thread::Builder::new().stack_size(256 << 10).spawn(|| overflow(0)).unwrap().join();
        }
        "SIGTERM" => killed_by(libc::SIGTERM),
        _ => killed_by(libc::SIGKILL),
    }
    loop {
        std::thread::park();
    }
}

#[test]
fn every_event_and_open_span_outlives_the_process() {
    let program = program(|| {
        let _step = step!(7);
        let _outer = region!("outer", rows = 64);
        let _transfer = transfer!("transfer", from: "a", to: "b");
        let _collective = collective!("collective", group: "dp", seq: 1);
        ticks(5_000);
        die(&case());
    });
    for (how, signal, state, spans) in [
        ("exit", None, State::Exited, Status::Open),
        ("_exit", None, State::Died, Status::Open),
        ("abort", Some(libc::SIGABRT), State::Died, Status::Open),
        ("panic", None, State::Exited, Status::Complete),
        ("panic that aborts", Some(libc::SIGABRT), State::Died, Status::Open),
        ("stack overflow", Some(libc::SIGABRT), State::Died, Status::Open),
        ("SIGTERM", Some(libc::SIGTERM), State::Died, Status::Open),
        ("SIGKILL", Some(libc::SIGKILL), State::Died, Status::Open),
    ] {
        let recorded = program.clone().env("CASE", how).env("RUST_BACKTRACE", "0").start().wait();
        let (decoded, status) = (recorded.decode(), recorded.status);
        assert!(!status.success() && status.signal() == signal, "{how}: {status}\n{}", recorded.stderr);
        assert_eq!(states(&recorded.run()), [state], "{how}");
        assert!(decoded.all("tick").map(|tick| tick.number("index")).eq(0..5_000), "{how}");
        for name in ["step", "outer", "transfer", "collective"] {
            assert_eq!((decoded.one(name).status, decoded.one(name).step), (Some(spans), Some(7)), "{how}: {name}");
        }
        let frames = decoded.all("frame").filter(|frame| frame.status == Some(Status::Open)).count() as u64;
        assert_eq!((decoded.counts().0, frames > 50), (5_004 + frames, how == "stack overflow"), "{how}");
    }
}
