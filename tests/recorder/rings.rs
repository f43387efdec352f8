use steptrace::{instant, region, transfer};
use steptrace_decode::Status;
use steptrace_testkit::Scenario;

fn small() -> Scenario {
    Scenario::new().env("STEPTRACE_BUFFER", "64KiB")
}

#[test]
fn wrapping_keeps_the_newest_events_and_every_open_span() {
    let decoded = small()
        .run(|| {
            std::mem::forget(region!("outer", rows = 64, note = "n".repeat(500)));
            std::mem::forget(transfer!("pending", from: "a", to: "b", id: 9));
            let long = region!("long", rows = 1);
            (0..100_000u64).for_each(|index| region!("inner", index = index).end());
            long.field("late", 2);
        })
        .decode();
    let indexes: Vec<_> = decoded.all("inner").map(|span| span.number("index")).collect();
    assert!(indexes.len() > 2000 && indexes.iter().copied().eq(100_000 - indexes.len() as u64..100_000));
    let (outer, pending, long) = (decoded.one("outer"), decoded.one("pending"), decoded.one("long"));
    assert_eq!(
        (outer.status, pending.status, long.status),
        (Some(Status::Open), Some(Status::Open), Some(Status::Complete))
    );
    assert!(outer.number("rows") == 64 && outer.fields["note"].len() >= 128 && outer.is_cut);
    assert_eq!((pending.options["id"].as_str(), long.number("rows"), long.number("late")), ("9", 1, 2));
    assert!(outer.start_ns <= long.start_ns && long.start_ns < decoded.report.processes[0].gaps[0].end_ns);
    assert_eq!(decoded.counts(), (100_003, indexes.len() as u64 + 3, 100_000 - indexes.len() as u64, 0));
}

#[test]
fn an_open_span_that_loses_its_last_fields_is_marked_and_keeps_its_category() {
    let recorded = small().run(|| {
        let (category, x) = (steptrace::Category::Input, u64::MAX);
        #[rustfmt::skip]
        let _wide = region!(
            "wide", category: (category),
            a = x, b = x, c = x, d = x, e = x, f = x, g = x, h = x, i = x, j = x, k = x, l = x, m = x, n = x, o = x,
        );
        (0..20_000).for_each(|_| instant!("tick"));
    });
    let decoded = recorded.decode();
    let wide = decoded.one("wide");
    assert_eq!((wide.category, wide.is_cut, wide.fields.len()), (steptrace::Category::Input, true, 13));
}

#[test]
fn stop_mode_keeps_the_oldest_events_and_still_ends_its_spans() {
    let decoded = small()
        .env("STEPTRACE_WHEN_FULL", "stop")
        .run(|| {
            let _transfer = transfer!("transfer", from: "a", to: "b");
            let _nested: Vec<_> = (0..300).map(|_| region!("nested")).collect();
            (0..100_000u64).for_each(|index| instant!("tick", index = index));
        })
        .decode();
    let ticks = decoded.all("tick").count() as u64;
    assert!(decoded.all("tick").map(|tick| tick.number("index")).eq(0..ticks));
    assert_eq!(decoded.events.iter().filter(|event| event.status == Some(Status::Complete)).count(), 301);
    assert_eq!(decoded.counts(), (100_301, ticks + 301, 0, 100_000 - ticks));
}

#[test]
fn stop_mode_stops_also_when_each_block_is_filled_by_a_begin() {
    for lead in 0..2 {
        let recorded = small().env("STEPTRACE_WHEN_FULL", "stop").env("LEAD", lead.to_string()).run(|| {
            (0..std::env::var("LEAD").unwrap().parse().unwrap()).for_each(|_: u32| instant!("lead"));
            (0..100_000).for_each(|_| region!("span").end());
        });
        let (written, decoded, ..) = recorded.decode().counts();
        assert!(written == 100_000 + lead && decoded <= (64 << 10) / 16, "{decoded} of {written}");
    }
}

#[test]
fn spans_past_the_slots_are_marked_clipped() {
    let decoded = small()
        .run(|| {
            let mut nested: Vec<_> = (0..130u64).map(|depth| region!("nested", depth = depth)).collect();
            (0..50_000).for_each(|_| instant!("tick"));
            while nested.pop().is_some() {}
        })
        .decode();
    assert!(decoded.all("nested").map(|span| span.number("depth")).eq((0..128).rev()));
    assert_eq!(decoded.events.iter().filter(|event| event.status == Some(Status::StartClipped)).count(), 2);
}

#[test]
fn a_new_thread_appends_to_a_finished_threads_ring() {
    let recorded = Scenario::new().run(|| {
        for index in 0..50 {
            let thread = std::thread::Builder::new().name(format!("a-long-worker-name-{index}"));
            thread.spawn(|| region!("work").end()).unwrap().join().unwrap();
        }
    });
    let decoded = recorded.decode();
    let names: Vec<_> = (0..50).map(|index| format!("a-long-worker-name-{index}")).collect();
    assert!(decoded.events.iter().map(|event| &event.thread_name).eq(&names));
    assert!(decoded.report.processes[0].threads.iter().all(|thread| thread.exited && thread.events == 1));
    let folder = recorded.run().processes()[0].description().path.clone();
    assert!(folder.join("ring-0").exists() && !folder.join("ring-1").exists());
}

#[test]
fn a_killed_program_keeps_its_last_event() {
    let mut running = small().spawn(|| {
        let _outer = region!("outer");
        (0..10_000u64).for_each(|index| instant!("tick", index = index));
        println!("done");
        std::io::stdin().lines().next();
    });
    running.wait_for("done");
    let recorded = running.kill();
    let decoded = recorded.decode();
    assert_eq!(recorded.run().processes()[0].description().state, steptrace_decode::State::Died);
    assert_eq!(decoded.all("tick").last().unwrap().number("index"), 9_999);
    assert_eq!((decoded.one("outer").status, decoded.counts().0), (Some(Status::Open), 10_001));
}
