//! An archive of each version of the format, which every later release has to read.

use std::path::Path;

use steptrace_testkit::Decoded;

#[test]
fn version_1_still_decodes() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let decoded = Decoded::whole(&super::load(&data.join("archive-v1.steptrace")));
    let mut lines = vec![format!("{:?}", decoded.counts())];
    // The filler spans are there to fill blocks, and one sum stands for them.
    lines.push(format!("filler: {} ns", decoded.all("filler").map(|span| span.end_ns - span.start_ns).sum::<u64>()));
    for event in decoded.events.iter().filter(|event| event.name != "filler") {
        let (name, thread, step, status) = (&event.name, &event.thread_name, event.step, event.status);
        let (start_ns, duration_ns) = (event.start_ns, event.end_ns - event.start_ns);
        let (fields, options) = (&event.fields, &event.options);
        lines.push(format!("{name} {thread} {step:?} {status:?} {start_ns}+{duration_ns} {fields:?} {options:?}"));
    }
    lines[2..].sort_unstable();
    let found = lines.join("\n") + "\n";
    assert!(found == std::fs::read_to_string(data.join("archive-v1.txt")).unwrap(), "it now decodes as:\n{found}");
}

/// A sampled server and its two forks, whose names are packed. One fork has a capture, and one was killed.
#[test]
fn version_1_1_still_decodes() {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/archive-v1.1.steptrace");
    let run = super::load(&archive);
    let decoded = Decoded::whole(&run);
    let events: Vec<_> = decoded.events.iter().map(|event| (event.process, &*event.name, event.step)).collect();
    assert_eq!(events, [(0, "work", None), (1, "query", Some(4)), (1, "step", Some(4))]);
    let (server, info) = (run.processes()[0].description(), crate::tool::json(&["info"], &archive));
    assert!(server.family.is_some() && run.processes().iter().all(|it| it.description().family == server.family));
    assert_eq!(crate::tool::column(&info["processes"], "state"), serde_json::json!(["exited", "exited", "died"]));
    assert_eq!((&info["sampling"][0], &info["processes"][1]["captures"][0]["step"]), (&"2".into(), &"4".into()));
    assert_eq!(run.processes()[2].left_out_steps().len(), 1);
}

#[test]
fn an_imported_trace_and_a_discarded_step_of_version_1_1_still_decode() {
    let kept = |name| Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/archive-v1.1-{name}.steptrace"));
    let info = crate::tool::json(&["info"], kept("imported"));
    assert_eq!(crate::tool::column(&info["processes"], "state"), serde_json::json!(["imported", "imported"]));
    assert_eq!(Decoded::whole(&super::load(&kept("imported"))).events.len(), 20);

    let decoded = Decoded::select(&super::load(&kept("discarded")), &Default::default());
    let events: Vec<_> = decoded.events.iter().map(|event| (&*event.name, event.step)).collect();
    assert_eq!(events, [("work", Some(0)), ("step", Some(0)), ("work", None)]);
}
