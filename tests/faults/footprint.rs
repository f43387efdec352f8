//! What the recorder leaves alone: `errno`, the allocator, the kernel, and a host that has it off.

use std::os::unix::process::ExitStatusExt;

use steptrace::{Name, activity, collective, counter, instant, region, schedule, sending, sent, step, transfer};

use crate::support::{Launch, allocator, case, entries, is_emulated, lacks, os, program, sized};

const EVENTS_PER_STEP: u64 = 11;

fn one_step(id: u64, handle: Name, dynamic: &str) {
    let step = step!(id);
    let outer = region!("outer", id = id, text = dynamic, shape = [2u64, 3]);
    let op = activity!(handle, "MatMul");
    activity!(dynamic, "Add", after: op).field("late", 0.5);
    let (flow, _again) = (schedule!("work"), step.context().enter());
    instant!("instant", follows: flow);
    counter!("counter", id);
    sent!("tensor", from: "a", to: "b");
    sending!("blocking", from: "a", to: "b").end();
    transfer!("tensor", from: "a", to: "b").bytes(8);
    collective!("AllReduce", group: "dp", seq: id).end();
    outer.fail("on purpose");
}

fn steps(count: u64) {
    let handle = Name::new("handle");
    (0..count).for_each(|id| one_step(id, handle, "dynamic"));
}

#[test]
fn errno_is_left_alone_whether_the_recorder_succeeds_or_fails() {
    let program = program(|| {
        let keeps_errno = |work: fn()| {
            os::set_errno(libc::EDOM);
            work();
            assert_eq!(os::errno(), libc::EDOM);
        };
        keeps_errno(|| _ = Name::new("before the first event"));
        keeps_errno(|| steps(1));
        if case() == "deleted" {
            std::fs::remove_dir_all(steptrace::recording_folder().unwrap()).unwrap();
        }
        keeps_errno(|| steps(1_000));
        keeps_errno(|| (0..1_000).for_each(|index| instant!(format!("name-{index}"))));
        keeps_errno(|| drop(Vec::from_iter((0..100).map(|_| transfer!("pending", from: "a", to: "b")))));
        keeps_errno(|| steptrace::set_filter(steptrace::Filter::level(2)));
        os::on_thread(move || keeps_errno(|| steps(10)));
        assert!(os::wait(os::fork(|| keeps_errno(|| steps(10)))).success());
    });
    program.clone().env("CASE", "working").finish();
    program.clone().env("CASE", "deleted").finish();
    program.env("CASE", "refused").env("STEPTRACE_CLOCK", "sundial").dir("/dev/null/data").finish();
}

/// From now on any system call of this thread kills the process, but for exiting. Reading a clock
/// is allowed too: steps note the thread's CPU time, and on some machines only the kernel has the time.
fn forbid_system_calls() {
    let instruction = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_exit_group as u32, 2),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_clock_gettime as u32, 1),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    os::limit(libc::RLIMIT_CORE, 0);
    // SAFETY: the calls take numbers and the filter, which they only read.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &raw const filter), 0);
    }
}

#[test]
fn steady_state_makes_no_allocation_and_no_system_call() {
    let program = program(|| {
        steps(1_000);
        let calls = allocator::calls();
        forbid_system_calls();
        steps(10_000);
        os::exit_at_once((allocator::calls() != calls).into());
    });
    if lacks(!is_emulated(), "seccomp, which emulators do not pass on") {
        return;
    }
    let small = program.clone().env("STEPTRACE_BUFFER", "64K");
    for (name, value) in [("STEPTRACE_CLOCK", "auto"), ("STEPTRACE_CLOCK", "os"), ("STEPTRACE_WHEN_FULL", "stop")] {
        assert_eq!(small.clone().env(name, value).finish().decode().counts().0, 11_000 * EVENTS_PER_STEP);
    }
    small.env("STEPTRACE", "0").finish();
    // A ring that still grows does call the kernel, which shows that the filter works.
    assert_eq!(program.start().wait().status.signal(), Some(libc::SIGSYS));
}

#[test]
fn with_the_variable_unset_there_is_no_file_thread_mapping_or_allocation() {
    let recorded = program(|| {
        if std::env::var_os("STEPTRACE").is_some() {
            let mut again = steptrace_testkit::command(std::env::current_exe().unwrap());
            again.args(std::env::args_os().skip(1)).env("STEPTRACE_TEST_SCENARIO", "");
            return assert!(again.status().unwrap().success());
        }
        let footprint = || (os::status("Threads"), os::descriptors(), os::mappings(" rw-s "), entries(".").len());
        let before = footprint();
        steps(1);
        assert_eq!(footprint(), before);
        os::on_thread(|| {
            let count = sized(100, 10_000, 1_000_000);
            let calls = allocator::calls();
            steps(count);
            assert_eq!(allocator::calls(), calls);
        });
        assert!(steptrace::recording_folder().is_none());
    })
    .finish();
    assert!(!recorded.dir.exists() && recorded.stderr.is_empty());
}
