//! Chrome's format, whoever wrote it.

use steptrace_decode::{EventKind, State};

use crate::{array, complete, gzip, import};

#[test]
fn complete_events_nest_by_their_times_in_any_order() {
    let mut events =
        [complete("outer", 10, 100), complete("first", 10, 30), complete("second", 40, 70), complete("leaf", 50, 5)];
    for _ in 0..events.len() {
        events.rotate_left(1);
        let expected = [("outer", 0, 100, 0), ("first", 0, 30, 30), ("second", 30, 70, 65), ("leaf", 40, 5, 5)];
        assert_eq!(import(array(&events)).shapes(), expected);
    }
}

#[test]
fn begins_and_ends_pair_within_a_thread_and_join_their_arguments() {
    let trace = import(array(&[
        r#"{"ph":"E","pid":1,"tid":1,"ts":0}"#,
        r#"{"ph":"B","name":"a","cat":"io,net","pid":1,"tid":1,"ts":1,"args":{"rows":-3,"data":{"url":"a\"b","ok":true}}}"#,
        r#"{"ph":"B","name":"b","pid":1,"tid":2,"ts":2,"args":{"shape":[2, 3],"mixed":[1,"x"],"none":null,"nan":NaN}}"#,
        r#"{"ph":"E","pid":1,"tid":1,"ts":5,"args":{"ratio":0.5}}"#,
        r#"{"ph":"i","name":"last","pid":1,"tid":1,"ts":9}"#,
    ]));
    assert_eq!(trace.shapes(), [("a", 0, 4, 4), ("b", 1, 7, 0), ("last", 8, 0, 0)]);
    let (a, b) = (trace.get("a"), trace.get("b"));
    let facts = ["cat", "rows", "data.url", "data.ok", "ratio"].map(|name| a.fact(name).unwrap());
    assert_eq!(facts, ["io,net", "-3", "a\"b", "true", "0.5"]);
    assert_eq!(
        ["shape", "mixed", "none", "nan"].map(|name| b.fact(name)),
        [Some("[2, 3]"), Some(r#"[1,"x"]"#), None, Some("NaN")]
    );
    assert!(b.is_open && !a.is_open);
    assert!(trace.notes[0].ends_with("ends that have no begin are left out: 1"), "{:?}", trace.notes);
    assert_eq!(trace.run.processes()[0].description().state, State::Imported);
}

#[test]
fn asynchronous_spans_pair_by_id_across_threads_and_take_no_time_from_others() {
    let half = |phase, name, id, tid, ts| {
        format!(r#"{{"ph":"{phase}","name":"{name}","cat":"c","id":"{id}","pid":1,"tid":{tid},"ts":{ts}}}"#)
    };
    let trace = import(array(&[
        half("e", "early", "0x3", 2, 9),
        complete("work", 0, 100),
        half("b", "get", "0x1", 1, 1),
        half("b", "put", "0x2", 1, 2),
        half("b", "part", "0x1", 1, 3),
        half("S", "early", "0x3", 1, 4),
        half("e", "part", "0x1", 2, 5),
        half("e", "get", "0x1", 2, 20),
        half("e", "put", "0x2", 2, 130),
    ]));
    let expected =
        [("work", 0, 100, 100), ("get", 1, 19, 19), ("put", 2, 128, 128), ("part", 3, 2, 2), ("early", 4, 5, 5)];
    assert_eq!(trace.shapes(), expected);
    assert!(trace.notes.is_empty());
}

#[test]
fn a_flow_ends_at_the_span_around_it_or_at_the_next() {
    let flow = |rest| format!(r#"{{"name":"post","cat":"c","pid":1,"tid":1,{rest}}}"#);
    let trace = import(array(&[
        complete("around", 10, 10),
        complete("next", 15, 1),
        complete("neither", 30, 1),
        flow(r#""ph":"s","id":1,"ts":1"#),
        flow(r#""ph":"s","id":2,"ts":2"#),
        flow(r#""ph":"f","id":1,"ts":12,"bp":"e""#),
        flow(r#""ph":"f","id":2,"ts":15"#),
    ]));
    let flows: Vec<_> = trace.all("post").iter().map(|post| post.fact("flow")).collect();
    assert!(flows[0].is_some() && flows[0] != flows[1]);
    assert_eq!(["around", "next", "neither"].map(|name| trace.get(name).fact("follows")), [flows[0], flows[1], None]);
}

#[test]
fn counters_names_and_steps_carry_over() {
    let trace = import(array(&[
        r#"{"ph":"C","name":"heap","pid":"GPU host","tid":"main","ts":5,"args":{"used":3,"free":"1.5","peak":"3 MB"}}"#,
        r#"{"ph":"X","name":"train","pid":"GPU host","tid":7,"ts":0,"dur":9,"args":{"step_num":"12"}}"#,
        r#"{"ph":"M","name":"thread_name","pid":"GPU host","tid":"7","args":{"name":"loop"}}"#,
    ]));
    let (used, step) = (trace.get("heap.used"), trace.get("step"));
    assert_eq!(
        (used.kind, used.fact("value"), &*used.thread, used.step),
        (EventKind::Counter, Some("3"), "main", Some(12))
    );
    assert_eq!(trace.get("heap.free").fact("value"), Some("1.5"));
    assert!(trace.notes[0].ends_with("values that are not numbers are left out: 1"), "{:?}", trace.notes);
    assert_eq!((step.step, &*step.thread), (Some(12), "loop"));
    assert_eq!(trace.run.processes()[0].description().program, "GPU host");
}

#[test]
fn spans_that_overlap_in_part_keep_their_times_but_for_rounding() {
    let events =
        [complete("enter", 0, 10), complete("body", 5, 100), complete("inner", 20, 10), complete("exit", 100, 10)];
    assert_eq!(
        import(array(&events)).shapes(),
        [("enter", 0, 10, 10), ("body", 5, 100, 90), ("inner", 20, 10, 10), ("exit", 100, 10, 10)]
    );
    let rounded = [complete("outer", 0, 20), complete("first", 0, 11), complete("second", 10, 11)];
    assert_eq!(import(array(&rounded)).shapes(), [("outer", 0, 20, 0), ("first", 0, 10, 10), ("second", 10, 10, 10)]);
}

#[test]
fn times_are_exact_however_they_are_spelled() {
    for ts in ["1700000000123456.789", "\"1700000000123456.789\"", "1700000000123456.78899999"] {
        for dur in ["1.5", "\"1.5\"", "15e-1", "1.4999999"] {
            let trace = import(array(&[complete("a", ts, dur)]));
            assert_eq!((trace.origin_ns, trace.events[0].duration_ns), (1_700_000_000_123_456_789, 1500), "{ts} {dur}");
        }
    }
    assert_eq!(
        import(array(&[complete("a", -5_000_000, 2), complete("b", 0, 1)])).shapes(),
        [("a", 0, 2, 2), ("b", 5_000_000, 1, 1)]
    );
    let late_origin =
        format!(r#"{{"traceEvents":{},"beginningOfTime":1700000000000000}}"#, array(&[complete("a", 2, 1)]));
    assert_eq!(import(late_origin).origin_ns, 1_700_000_000_000_002_000);
}

#[test]
fn a_trace_is_the_same_however_it_was_saved() {
    let inside = [complete("é\\u00e9", 1, 10), complete("b", 2, 3)].join(",\n");
    let clean = format!("[{inside}]");
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let forms = [
        format!("\u{feff}{clean}").into_bytes(),
        format!("\r\n {}\r\n", clean.replace('\n', "\r\n")).into_bytes(),
        format!("[{inside},]").into_bytes(),
        format!("[{inside},\n").into_bytes(),
        format!("[{inside}").into_bytes(),
        format!("[{inside},{{}}]").into_bytes(),
        format!(r#"{{"before":[{{}}],"traceEvents":[{inside},],"after":12,}}"#).into_bytes(),
        clean.replace(r#""tid":1"#, r#""tid":"1""#).into_bytes(),
        gzip(&clean),
        [gzip(&clean.as_bytes()[..20]), gzip(&clean.as_bytes()[20..])].concat(),
        utf16,
    ];
    let expected = import(&clean).events;
    assert_eq!(expected[0].name, "éé");
    for form in forms {
        let trace = import(&form);
        assert_eq!((&trace.events, &trace.notes[..]), (&expected, &[][..]), "{}", form.escape_ascii());
    }
}

#[test]
fn a_trace_that_is_cut_anywhere_gives_the_events_before_the_cut() {
    let start = format!(r#"{{"traceEvents":[{}"#, complete("a", 1, 10));
    let rest = r#",{"ph":"X","name":"é\u00e9\n","pid":1,"tid":1,"ts":2.5e+0,"dur":3,"args":{"a":[true,null,-Infinity]}}],"more":12}"#;
    for kept in 0..rest.len() {
        let trace = import([start.as_bytes(), &rest.as_bytes()[..kept]].concat());
        assert_eq!(trace.events.len(), 1 + usize::from(kept > rest.find("}}").unwrap() + 1), "{kept}");
        assert!(trace.notes[0].contains(&format!("cut short at byte {}", start.len() + kept)), "{:?}", trace.notes);
    }
    let packed = gzip(array(&(0..20_000).map(|n| complete("a", n * 7919, 1)).collect::<Vec<_>>()));
    let trace = import(&packed[..packed.len() / 2]);
    assert!((5_000..15_000).contains(&trace.events.len()) && trace.notes[0].contains("cut short"), "{:?}", trace.notes);
}

#[test]
fn many_events_long_texts_and_deep_stacks_are_all_kept() {
    const NAMES: u64 = 70_000;
    let long = "x".repeat(600_000);
    let fields: Vec<_> = (0..300).map(|n| format!(r#""field {n}":{n}"#)).collect();
    let mut events =
        vec![format!(r#"{{"ph":"X","name":"wide","ts":0,"dur":1,"args":{{"long":"{long}",{}}}}}"#, fields.join(","))];
    // Each thousand is one stack, and the names fill the table.
    events.extend((0..NAMES).map(|n| complete(&format!("{n:0>100}"), n / 1000 * 5000 + n % 1000, 2000 - n % 1000 * 2)));
    let trace = import(array(&events));
    let wide = trace.get("wide");
    assert!(wide.fact("long").is_some_and(|text| text.len() <= 1024 && text.ends_with('…')));
    assert_eq!(wide.fact("field 299"), Some("299"));
    let nested = trace.events.iter().filter(|event| event.name != "wide");
    assert!(nested.map(|event| (event.name.parse().unwrap(), event.self_ns)).eq((0..NAMES).map(|n| (n, 2000))));
}
