//! Awkward texts and numbers stay what they are in every table and in JSON.

use serde_json::{Value, json};
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{EPOCH_NS, Process, Site};
use tempfile::tempdir;

use crate::tool::{READERS, column, item, json, steptrace};

const AWKWARD: &str = "q\"b\\n\nz\0e\x1b[2J\x07\r\u{9b}\u{202e}</script>";

#[test]
fn text_stays_text() {
    let long = format!("{}🦀 and more", "x".repeat(1019));
    let scenario = Scenario::new().env("STEPTRACE_RUN", "r\x1b[2Jn").env("STEPTRACE_HOST", "h\x1b[2Jt");
    let recorded = scenario.run(|| {
        steptrace::set_thread_name(AWKWARD);
        steptrace::step!(1, session: AWKWARD).fail(AWKWARD);
        let _step = steptrace::step!(2, session: AWKWARD);
        steptrace::activity!(AWKWARD, AWKWARD).end();
        steptrace::region!(long.as_str()).end();
        let _transfer = steptrace::transfer!(AWKWARD, from: AWKWARD, to: AWKWARD);
        let open = steptrace::region!("open", nan = f64::NAN, low = f64::NEG_INFINITY, big = (1u64 << 53) + 1);
        open.field(AWKWARD, AWKWARD);
        std::process::exit(0);
    });
    for words in READERS.iter().filter(|words| !words.contains(&"--json")) {
        let text = steptrace(words, &recorded.dir).exits(0).stdout;
        assert!(!text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{words:?}: {text:?}");
        assert!(text.contains(r"n\nz\0e\u{1b}[2J") && !text.contains("\nz"), "{words:?}: {text}");
    }
    let summary = json(&["summary"], &recorded.dir);
    assert_eq!(item(&summary["names"], "op_type", AWKWARD)["name"], AWKWARD);
    assert_eq!(item(&summary["names"], "name", &format!("{}…", "x".repeat(1019)))["count"], 1);
    assert_eq!(json(&["steps"], &recorded.dir)["steps"][0]["session"], AWKWARD);
    let stacks = json(&["stacks"], &recorded.dir);
    let open = item(&item(&stacks["processes"][0]["threads"], "name", AWKWARD)["open"], "name", "open");
    assert_eq!(open["fields"], json!({"nan": "NaN", "low": "-inf", "big": "9007199254740993", AWKWARD: AWKWARD}));
}

/// Whether a parser that has only doubles, as `JSON.parse` does, reads each number exactly.
fn fits_doubles(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_u64().is_none_or(|number| number <= 1 << 53),
        Value::Array(items) => items.iter().all(fits_doubles),
        Value::Object(entries) => entries.values().all(fits_doubles),
        _ => true,
    }
}

#[test]
fn large_ids_and_times_one_nanosecond_apart_are_exact_in_json() {
    let (dir, ids) = (tempdir().unwrap(), [(1 << 53) + 1, u64::MAX]);
    Process::new().write(&dir, |recording| {
        let mut main = recording.thread("main");
        for (at_ns, id) in (1..).zip(ids) {
            main.step(id, at_ns..at_ns + 1, |main| main.span(Site::region("empty"), at_ns..at_ns, &[]));
        }
    });
    for word in ["info", "summary", "steps", "stacks"] {
        assert!(fits_doubles(&json(&[word], &dir)), "{word}");
    }
    let steps = &json(&["steps"], &dir)["steps"];
    assert_eq!(column(steps, "id"), json!(ids.map(|id| id.to_string())));
    assert_eq!(column(steps, "start_unix_ns"), json!([1, 2].map(|ns| (EPOCH_NS + ns).to_string())));
    assert_eq!(column(steps, "duration_ns"), json!([1, 1]));
}
