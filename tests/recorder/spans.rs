use steptrace::{Category, EventKind, Name, Op, Span, activity, counter, instant, region, transfer};
use steptrace_decode::Status;
use steptrace_testkit::Scenario;

#[test]
fn every_kind_of_name_and_value_is_recorded() {
    let decoded = Scenario::new()
        .run(|| {
            let (dynamic, handle) = (format!("dynamic {}", 1), Name::new("handle"));
            let region = region!("literal", category: Inner, small = 1u8, wide = u64::MAX, negative = -5, "a.b" = 0.5);
            region.field("late", "text");
            region.field("small", 2);
            region!(dynamic, r#type = true, shape = [2usize, 3], nothing = None::<u32>).end();
            activity!(handle, dynamic, device: "/device:GPU:0").fail("no memory");
            counter!("depth", -3);
        })
        .decode();
    assert_eq!(decoded.names(), ["dynamic 1", "handle", "depth", "literal"]);
    let pairs = |name| decoded.one(name).fields.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>();
    assert_eq!(pairs("literal"), ["a.b=0.5", "late=text", "negative=-5", "small=2", "wide=18446744073709551615"]);
    assert_eq!(pairs("dynamic 1"), ["shape=[2, 3]", "type=true"]);
    let op = decoded.one("handle");
    assert_eq!(
        (op.kind, op.category, op.op_type.as_deref()),
        (EventKind::Activity, Category::Compute, Some("dynamic 1"))
    );
    assert_eq!((op.device.as_str(), op.options["failed"].as_str()), ("/device:GPU:0", "no memory"));
    assert_eq!(op.parent, decoded.one("literal").id);
    assert_eq!(decoded.one("depth").options["value"], "-3");
    assert_eq!(decoded.counts(), (4, 4, 0, 0));
}

#[test]
fn times_are_the_wall_clocks_with_either_clock() {
    fn unix_ns() -> u64 {
        std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
    }
    for clock in ["auto", "os"] {
        let recorded = Scenario::new().env("STEPTRACE_CLOCK", clock).run(|| {
            for _ in 0..20 {
                let before = unix_ns();
                let span = region!("span", before = before);
                std::thread::sleep(std::time::Duration::from_millis(2));
                span.field("inside", unix_ns());
            }
        });
        for span in recorded.decode().events {
            const SLACK_NS: u64 = 20_000;
            assert!(span.number("before") <= span.start_ns + SLACK_NS, "{span:?}");
            assert!(span.start_ns + 2_000_000 <= span.number("inside") + SLACK_NS, "{span:?}");
            assert!(span.number("inside") <= span.end_ns + SLACK_NS, "{span:?}");
        }
    }
}

#[test]
fn guards_end_their_own_spans_in_any_order() {
    let decoded = Scenario::new()
        .run(|| {
            let (first, second) = (region!("first"), region!("second"));
            std::mem::forget(region!("leaked"));
            drop(first);
            instant!("between");
            drop(second);
        })
        .decode();
    assert_eq!(decoded.names(), ["first", "between", "second", "leaked"]);
    assert!(decoded.one("first").end_ns <= decoded.one("between").start_ns);
    assert!(!decoded.one("first").nests);
    assert_eq!(decoded.one("leaked").status, Some(Status::Open));
}

#[test]
fn back_to_back_activities_share_their_timestamps() {
    let decoded = Scenario::new()
        .run(|| {
            let (op, mut running) = (Op::builder("registered", "Relu").register(), Span::default());
            for _ in 0..5000 {
                running = activity!("dense", "MatMul", after: running);
                running = op.begin_after(running);
            }
        })
        .decode();
    assert_eq!(decoded.events.len(), 10_000);
    // A new anchor between an end and a begin can round the same reading differently.
    let exact = decoded.events.windows(2).filter(|pair| pair[0].end_ns == pair[1].start_ns).count();
    assert!(exact > 9_950, "{exact}");
    assert!(
        decoded.events.windows(2).all(|pair| pair[1].start_ns - pair[0].end_ns < 2_000 && pair[1].parent.is_none())
    );
}

#[test]
fn an_activity_after_an_empty_guard_ends_nothing() {
    let decoded = Scenario::new()
        .run(|| {
            let (_step, op) = (steptrace::step!(1), Op::builder("registered", "Relu").register());
            for _ in 0..3 {
                let filtered = activity!("cheap", "Identity", expensive: false, after: op.begin_after(Span::default()));
                activity!("dense", "MatMul", after: filtered).end();
            }
        })
        .decode();
    assert_eq!((decoded.report.damaged, decoded.counts()), (0, (7, 7, 0, 0)));
    assert!(decoded.all("dense").all(|dense| dense.parent == decoded.one("step").id));
}

#[test]
fn a_value_that_panics_loses_only_its_own_event() {
    struct Fuse(bool);
    impl steptrace::AsValue for Fuse {
        fn as_value(&self) -> steptrace::Value<'_> {
            assert!(!self.0);
            self.0.as_value()
        }
    }
    let decoded = Scenario::new()
        .run(|| {
            let _outer = region!("outer");
            for blows in [false, true, false] {
                assert_eq!(std::panic::catch_unwind(|| instant!("inner", fuse = Fuse(blows))).is_err(), blows);
            }
        })
        .decode();
    assert_eq!((decoded.counts(), decoded.one("outer").status), ((3, 3, 0, 0), Some(Status::Complete)));
}

#[test]
fn a_detached_span_is_one_span_though_its_thread_exits() {
    let decoded = Scenario::new()
        .run(|| {
            instant!("start");
            let begin = || transfer!("tensor", from: "a", to: "b", note = "x".repeat(900));
            let transfer = std::thread::spawn(begin).join().unwrap();
            std::thread::scope(|scope| _ = scope.spawn(|| transfer.field("hops", 2)));
            transfer.bytes(16);
        })
        .decode();
    let transfer = decoded.one("tensor");
    assert_eq!((transfer.status, transfer.options["bytes"].as_str()), (Some(Status::Complete), "16"));
    assert_eq!((transfer.fields["note"].len(), transfer.number("hops")), (900, 2));
    assert_ne!(transfer.thread, decoded.one("start").thread);
    assert_eq!(decoded.counts(), (2, 2, 0, 0));
}

#[test]
fn the_last_value_of_a_field_counts_whichever_thread_gave_it() {
    let recorded = Scenario::new().run(|| {
        let transfer = transfer!("tensor", from: "a", to: "b");
        std::thread::scope(|scope| _ = scope.spawn(|| transfer.field("hop", 1)));
        transfer.field("hop", 2);
    });
    assert_eq!(recorded.decode().one("tensor").number("hop"), 2);
}

#[test]
fn long_texts_are_cut_at_a_character_and_marked() {
    let decoded = Scenario::new()
        .run(|| {
            instant!(format!("{}🦀🦀", "n".repeat(1019)));
            instant!(
                "fields",
                long = "a".repeat(5000),
                longer = "b".repeat(9000),
                short = "kept",
                third = "c".repeat(800)
            );
        })
        .decode();
    assert_eq!((decoded.events[0].name.clone(), decoded.events[0].is_cut), (format!("{}…", "n".repeat(1019)), true));
    let fields = &decoded.one("fields").fields;
    assert_eq!(fields["short"], "kept");
    assert!(["long", "longer", "third"].iter().all(|name| fields[*name].ends_with('…') && fields[*name].len() > 600));
    assert!(fields.values().map(String::len).sum::<usize>() <= 2048);
}

#[test]
fn an_argument_can_leave_the_callers_loop() {
    let recorded = Scenario::new().run(|| {
        for name in [Some("first"), None, Some("last")] {
            instant!(match name {
                Some(name) => name,
                None => continue,
            });
        }
    });
    assert_eq!(recorded.decode().names(), ["first", "last"]);
}
