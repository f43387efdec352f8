//! An archive of format version 1, which `steptrace record -o` wrote and every release has to read.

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
