//! The examples in docs/c.md compile, and run without a complaint.

use steptrace_testkit::Scenario;

use crate::support::{Binary, Link, PACKAGE};

#[test]
fn the_examples_work() {
    let page = std::fs::read_to_string(format!("{PACKAGE}/../../docs/c.md")).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let examples = page.split("```c\n").skip(1).filter_map(|rest| rest.split("```").next());
    let record = |example: &str| {
        let example = example.replace("/dev/shm/traces", scratch.path().join("data").to_str().unwrap());
        let in_main = format!("#include <stdio.h>\n#include <steptrace.h>\nint main(void) {{\n{example}}}\n");
        let source = scratch.path().join("example.c");
        std::fs::write(&source, if example.contains("main(") { &example } else { &in_main }).unwrap();
        let scenario = if example.contains("steptrace_start") {
            Scenario::new().dir(scratch.path().join("data"))
        } else {
            Scenario::new()
        };
        let recorded = Binary::new(source.to_str().unwrap(), Link::Shared).run_in(&scenario, &[]);
        assert_eq!(recorded.stderr, "", "{example}");
        recorded.decode().events.len()
    };
    assert_eq!(Vec::from_iter(examples.map(record)), [9, 1, 1, 1, 0]);
}
