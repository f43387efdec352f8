//! What `stacks` and `explain` say of a device's streams after a hang or a kill, when work has gone unreported.

use serde_json::{Value as Json, json};
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{Category, EventKind, Process, Site, Thread, Value, key};
use tempfile::TempDir;

use crate::job::*;
use crate::tool::{self, assert_has};

const GPU: &str = "/device:GPU:0";
const HEALTHY_STEPS: u64 = 5;
/// When a hung process is copied.
const LATER_NS: u64 = 10_000 * MS;

/// A thread that launches work, and one that reports it.
struct Host<'a> {
    main: Thread<'a>,
    reporter: Thread<'a>,
    now_ns: u64,
    names_streams: bool,
    launched: u64,
    /// The correlation id, the name, the stream and the time of each launch that has no report yet.
    unreported: Vec<(u64, &'static str, u64, u64)>,
}

fn place(stream: Option<u64>) -> Vec<(u32, Value<'static>)> {
    [(key::DEVICE, GPU.into())].into_iter().chain(stream.map(|id| (key::STREAM, id.into()))).collect()
}

impl Host<'_> {
    fn launch(&mut self, name: &'static str, stream: u64) {
        (self.launched, self.now_ns) = (self.launched + 1, self.now_ns + MS);
        let mut attributes = if self.names_streams { place(Some(stream)) } else { Vec::new() };
        attributes.push((key::CORRELATION, self.launched.into()));
        let category = match name {
            "all_reduce" => Category::Communication,
            "wait_event" => Category::Wait,
            _ => Category::Launch,
        };
        self.main.point(Site::new(EventKind::Launch, name).category(category), self.now_ns, &attributes);
        self.unreported.push((self.launched, name, stream, self.now_ns));
    }

    /// Reports the oldest launches.
    fn report(&mut self, count: usize) {
        self.now_ns += MS;
        for (id, name, stream, at_ns) in self.unreported.drain(..count) {
            let times = [(key::START, Value::Unix(at_ns + US)), (key::END, Value::Unix(at_ns + 500 * US))];
            let attributes = [&place(Some(stream))[..], &times, &[(key::CORRELATION, id.into())]].concat();
            self.reporter.span(Site::new(EventKind::DeviceWork, name), self.now_ns..self.now_ns, &attributes);
        }
    }

    fn synchronize(&mut self, stream: Option<u64>, ends: bool) {
        self.now_ns += MS;
        let wait = self.main.begin(Site::region("synchronize").category(Category::Wait), self.now_ns, &place(stream));
        if ends {
            self.now_ns += MS;
            self.main.end(wait, self.now_ns);
        }
    }
}

/// Healthy steps with `gemm` on stream 7 and `all_reduce` on stream 20, and then one that never ends.
fn write(dir: &TempDir, process: Process, names_streams: bool, last_step: impl Fn(&mut Host<'_>)) {
    process.write(dir, |recording| {
        let (main, reporter) = (recording.thread("main"), recording.thread("reporter"));
        let mut host = Host { main, reporter, now_ns: MS, names_streams, launched: 0, unreported: Vec::new() };
        for id in 0..HEALTHY_STEPS {
            let (step, _) = host.main.begin_step(id, None, host.now_ns);
            host.launch("gemm", 7);
            host.launch("all_reduce", 20);
            host.synchronize(None, true);
            host.report(2);
            host.main.end(step, host.now_ns);
        }
        let _open = host.main.begin_step(HEALTHY_STEPS, None, host.now_ns);
        last_step(&mut host);
    });
}

fn one(process: Process, names_streams: bool, last_step: impl Fn(&mut Host<'_>)) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    write(&dir, process, names_streams, last_step);
    dir
}

fn hung(last_step: impl Fn(&mut Host<'_>)) -> TempDir {
    one(rank(0).copied_at(LATER_NS), true, last_step)
}

/// Each stream as `stream unreported outstanding is_busy first...`.
fn streams(dir: &TempDir) -> Vec<String> {
    let line = |stream: &Json| {
        let facts = ["stream", "unreported", "outstanding", "is_busy"].map(|key| &stream[key]);
        let names = tool::items(&stream["launches"]).iter().map(|launch| &launch["name"]);
        facts.into_iter().chain(names).map(|it| it.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
    };
    tool::items(&tool::json(&["stacks"], dir)["processes"][0]["streams"]).iter().map(line).collect()
}

#[test]
fn a_hung_kernel_is_named_when_all_before_it_is_done() {
    let dir = hung(|host| {
        host.launch("gemm", 7);
        host.launch("spin", 7);
        host.report(1);
        host.synchronize(None, false);
    });
    assert_eq!(streams(&dir), ["7 1 1 true spin", "20 0 0 false"]);
    let found = explain(&[], &dir);
    assert_eq!(findings(&found), ["hung 0 synchronize"]);
    assert_has(&found["findings"][0]["streams"][0], json!({"device": GPU, "stream": "7", "inferred": false}));
    assert_says(&dir, "The stream is at spin of step 5: all before it is done, and the host has waited for 9.9");
    assert_says(&dir, "The device work of 1 launch by rank 0 went unreported");
}

#[test]
fn reports_that_a_hung_kernel_holds_back_do_not_put_the_blame_on_the_first() {
    let dir = hung(|host| {
        ["gemm", "gemm", "spin", "gemm"].into_iter().for_each(|name| host.launch(name, 7));
        host.synchronize(Some(7), false);
    });
    assert_eq!(streams(&dir)[0], "7 4 4 true gemm gemm spin gemm");
    assert_says(&dir, "at one of 4, gemm of step 5 or a later one");
    assert_says(&dir, "so the recording cannot say which");
}

#[test]
fn a_wait_that_has_ended_shows_that_unreported_work_of_its_stream_is_done() {
    let dir = hung(|host| {
        host.launch("gemm", 7);
        host.launch("all_reduce", 20);
        host.synchronize(Some(7), true);
        host.launch("spin", 7);
        host.synchronize(None, false);
    });
    // Either stream can be what the whole device's wait is for.
    assert_eq!(streams(&dir), ["7 2 1 false spin", "20 1 1 false all_reduce"]);
    assert_says(&dir, "Of those, 1 had finished. The stream is at spin of step 5, or has finished it");
}

#[test]
fn a_stream_can_be_waiting_behind_another() {
    let dir = hung(|host| {
        host.launch("spin", 7);
        host.launch("wait_event", 20);
        (0..20).for_each(|_| host.launch("all_reduce", 20));
        host.synchronize(Some(20), false);
    });
    let text = tool::steptrace(&["stacks"], &dir).exits(0).stdout;
    for said in ["In wait_event, it would be waiting behind another stream", "launch spin", "and 13 more"] {
        assert!(text.contains(said), "{said:?} is not in:\n{text}");
    }
}

#[test]
fn launches_that_name_no_stream_go_where_their_like_went() {
    let dir = one(rank(0).dies(), false, |host| {
        ["gemm", "novel", "gemm"].into_iter().for_each(|name| host.launch(name, 7));
    });
    assert_eq!(streams(&dir), ["null 1 1 false novel", "7 2 2 false gemm gemm", "20 0 0 false"]);
    let found = explain(&[], &dir);
    assert_eq!(
        (&found["findings"][0]["cause"], &found["findings"][0]["streams"][1]["inferred"]),
        (&json!("died"), &json!(true))
    );
    assert_says(&dir, "of 3 launches by rank 0 went unreported, with 3 not known to have finished");
}

#[test]
fn a_kill_just_after_a_wait_began_shows_no_busy_stream() {
    let dir = one(rank(0).dies(), true, |host| {
        host.launch("gemm", 7);
        host.synchronize(None, false);
    });
    assert_eq!(streams(&dir)[0], "7 1 1 false gemm");
}

#[test]
fn a_host_that_has_run_ahead_of_a_working_device_is_not_hung() {
    let dir = hung(|host| {
        (0..3).for_each(|_| host.launch("gemm", 7));
        host.synchronize(None, false);
        host.now_ns = LATER_NS - 100 * MS;
        host.report(1);
    });
    assert!(!findings(&explain(&[], &dir)).iter().any(|finding| finding.starts_with("hung")));
}

#[test]
fn a_program_without_steps_can_hang_on_its_device() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).copied_at(LATER_NS).write(&dir, |recording| {
        let (mut main, mut other) = (recording.thread("main"), recording.thread("other"));
        let _background = other.begin(Site::region("serve"), MS, &[]);
        main.point(Site::new(EventKind::Launch, "spin"), MS, &[(key::CORRELATION, 1u64.into())]);
        let _wait = main.begin(Site::region("synchronize").category(Category::Wait), 2 * MS, &place(None));
    });
    assert_eq!(findings(&explain(&[], &dir)), ["hung 0 synchronize"]);
    assert_says(&dir, "On streams that are not known, 1 launch went unreported. The first is spin.");
}

#[test]
fn the_rank_whose_device_computes_comes_before_those_in_the_collective() {
    let dir = tempfile::tempdir().unwrap();
    for number in 0..3 {
        write(&dir, rank(number).copied_at(LATER_NS), true, |host| {
            host.launch("gemm", 7);
            host.launch("all_reduce", 20);
            host.report(usize::from(number != 2));
            host.synchronize(None, false);
        });
    }
    let found = explain(&[], &dir);
    assert_eq!(findings(&found), ["hung 2 synchronize", "hung 0 synchronize", "hung 1 synchronize"]);
    assert_eq!(found["findings"][0]["confidence"], "likely");
    assert_says(&dir, "In all_reduce, it would only be waiting for other ranks.");
}

#[test]
fn a_real_process_that_is_killed_leaves_its_launches() {
    let mut child = Scenario::new().spawn(|| {
        let _step = steptrace::step!(0);
        steptrace::launch!("gemm", correlation: 1, device: GPU, stream: 7);
        steptrace::launch!("spin", correlation: 2, device: GPU, stream: 7);
        let now = std::time::SystemTime::now();
        steptrace::device_work!("gemm", device: GPU, stream: 7, start: now, end: now, correlation: 1);
        let _wait = steptrace::region!("synchronize", category: Wait, device: GPU);
        println!("\nhung");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    });
    child.wait_for("hung");
    let killed = child.kill();
    let stream = &tool::json(&["stacks"], &killed.dir)["processes"][0]["streams"][0];
    assert_eq!([&stream["last_reported"]["name"], &stream["launches"][0]["name"]], ["gemm", "spin"]);
    assert_says(&killed.dir, "On stream 7 of /device:GPU:0, 1 launch went unreported.");
}
