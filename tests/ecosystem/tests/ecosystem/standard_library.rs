//! The standard library's times and threads.

use std::time::{Duration, Instant};

use steptrace::{instant, region};
use steptrace_testkit::Scenario;

#[test]
fn an_instant_is_a_time_on_the_recordings_clock() {
    const PAUSE: Duration = Duration::from_millis(20);
    let recorded = Scenario::new().run(|| {
        let before_recording = Instant::now();
        std::thread::sleep(PAUSE);
        instant!("first");
        std::thread::sleep(PAUSE);
        let between = Instant::now();
        std::thread::sleep(PAUSE);
        instant!("second");
        region!("given", start: before_recording, end: between, length = between - before_recording).end();
    });
    let decoded = recorded.decode();
    let [given, first, second] = ["given", "first", "second"].map(|name| decoded.one(name));
    assert!([given.start_ns, first.start_ns, given.end_ns, second.start_ns].is_sorted());
    assert_eq!(given.end_ns - given.start_ns, given.number("length"));
}
