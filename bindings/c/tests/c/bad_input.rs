//! A caller's mistakes neither crash it nor harm another span.

use std::sync::LazyLock;

use steptrace_decode::{Category, Status};
use steptrace_testkit::{Decoded, OwnedEvent, Scenario};

use crate::support::{Binary, Link, listed};

static PROGRAM: LazyLock<Binary> = LazyLock::new(|| Binary::new("bad_input.c", Link::Shared));

/// No span shows a misuse, and each bystander has lasted until its own end, which follows the span `last`.
#[track_caller]
fn assert_unharmed(decoded: &Decoded, is_bystander: impl Fn(&OwnedEvent) -> bool, bystanders: usize) {
    for event in &decoded.events {
        let status = if event.name == "leaked" { Status::EndClipped } else { Status::Complete };
        assert!(
            event.status == Some(status) || event.name == "leaked" && event.status == Some(Status::Open),
            "{event:?}"
        );
        assert!(event.fields.is_empty() && !listed(&event.options).contains("misused"), "{event:?}");
    }
    let last = decoded.one("last");
    assert_eq!(
        decoded.events.iter().filter(|&event| is_bystander(event) && event.end_ns >= last.end_ns).count(),
        bystanders
    );
}

#[test]
fn a_span_that_has_ended_is_ignored_in_its_block_and_after_it() {
    for (words, clock) in [(&["twice"][..], "auto"), (&["twice"], "os"), (&["twice", "with a collector"], "auto")] {
        let recorded = PROGRAM.run_in(&Scenario::new().env("STEPTRACE_CLOCK", clock), words);
        let decoded = recorded.decode();
        assert_unharmed(
            &decoded,
            |event| event.name == "bystander" || event.name == "step" && event.step >= Some(4),
            5,
        );
        assert_eq!((decoded.events.len(), decoded.one("last").step, recorded.stderr.as_str()), (10_010, Some(5), ""));
    }
}

#[test]
fn a_span_of_another_thread_is_ignored_with_a_warning() {
    let recorded = PROGRAM.run("another_thread");
    let decoded = recorded.decode();
    assert_unharmed(&decoded, |event| event.name == "bystander" || event.name == "step", 4);
    assert_eq!((decoded.events.len(), decoded.one("last").step), (6, Some(5)));
    assert_eq!(
        recorded.stderr,
        "steptrace: ignoring a span or a step on another thread than its own; detach it first\n\
         steptrace: ignoring steptrace_leave on another thread than the one that entered\n"
    );
}

#[test]
fn a_span_that_was_never_set_is_ignored() {
    let decoded = PROGRAM.run("garbage").decode();
    assert_unharmed(&decoded, |event| event.name == "bystander", 2);
    assert_eq!(decoded.events.len(), 3);
}

#[test]
fn null_pointers_record_nothing_and_leave_errno() {
    let recorded = PROGRAM.run("nulls");
    let decoded = recorded.decode();
    assert_eq!((decoded.all("no value").count(), decoded.events.len()), (7, 9));
    assert!(decoded.events.iter().all(|event| event.fields.is_empty() && event.thread_name == "main"));
    assert_eq!(recorded.stderr, "steptrace: a site has no description\n");
}

#[test]
fn text_that_is_not_utf8_is_replaced_and_long_text_is_cut() {
    let decoded = PROGRAM.run("texts").decode();
    assert_eq!(decoded.names(), ["caf\u{fffd}", "dynamic \u{fffd}\u{fffd}", "long", "many"]);
    assert_eq!(listed(&decoded.events[0].fields), "cl\u{fffd}=\u{fffd}\u{fffd}! cut=n\u{fffd}");
    assert_eq!(decoded.one("long").fields["value"], "€".repeat(340) + "…");
    for (name, text) in &decoded.one("many").fields {
        assert!(text.starts_with('\u{fffd}') && text.ends_with('…'), "{name}={text}");
    }
}

#[test]
fn a_bad_description_says_what_is_wrong_and_an_unknown_category_is_user() {
    let recorded = PROGRAM.run("descriptions");
    let events = recorded.decode().events;
    assert!(
        events.len() == 4 && events.iter().all(|it| it.name == "unknown category" && it.category == Category::User)
    );
    assert_eq!(
        recorded.stdout,
        "the site \"a\" at a.c:3 is of the kind 99, which this library does not know\n\
         the site \"b\" is of a kind that has no sites; call steptrace_release\n\
         the site \"c\" is of the kind collective, which needs `seq`\n\
         the site \"d\" has over 32 options and fields\n"
    );
    let warnings = Vec::from_iter(recorded.stderr.lines());
    assert!(warnings.len() == 3 && warnings[0].ends_with("which has no option `byts`"), "{warnings:?}");
    assert!(warnings[0].contains("bad_input.c:"));
}

#[test]
fn an_event_of_any_kind_whose_values_are_missing_or_of_the_wrong_type_is_no_damage() {
    assert_eq!(PROGRAM.run("missing_values").decode().names(), ["(unnamed)"; 13 * 3]);
}

#[test]
fn what_a_newer_header_adds_is_left_out() {
    let recorded = PROGRAM.run("newer_header");
    let decoded = recorded.decode();
    assert_eq!((listed(&decoded.one("newer").fields).as_str(), recorded.stderr.as_str()), ("rows=64", ""));
}
