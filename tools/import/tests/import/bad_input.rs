//! What is refused, and how the error says where and why.

use crate::{array, complete, gzip, refusal};

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, offset: Option<usize>, cause: &str) {
    let error = refusal(content);
    let place = offset.map_or(String::new(), |offset| format!(" at byte {offset}"));
    let text = error.to_string();
    assert!(text.contains(&format!("trace.json{place}: ")) && text.contains(cause), "{text}");
}

#[test]
fn an_error_has_the_file_the_offset_and_the_cause() {
    // Enough to put the trouble beyond the first window.
    let good = format!("[{}", (complete("a", 1, 2) + ",").repeat(10_000));
    let cases = [
        (r#"{"ph":"X","ts":1,"dur":1 "name":"a"}]"#, 25, "expected `,` or `}`"),
        (r#"{"ph":"X","ts":"soon","dur":1}]"#, 0, r#"`ts` must be a number of microseconds, and is "soon""#),
        (r#"{"ph":"X","ts":1700000000000000000,"dur":1}]"#, 0, "microseconds within 126 years of 0"),
        (r#"{"ph":"X","dur":1}]"#, 0, "has no `ts`"),
        (r#"{"name":"a","ts":1}]"#, 0, "has no `ph`"),
        (r#"{"ph":"begin","ts":1}]"#, 0, "`ph` must be one letter"),
        ("7]", 0, "expected an event, which is an object, and found `7`"),
        ("{} {}]", 3, "expected `,` or `]` after an event"),
        ("{}] [", 4, "expected nothing after the trace"),
    ];
    for (bad, offset, cause) in cases {
        assert_refused(format!("{good}{bad}"), Some(good.len() + offset), cause);
    }
}

#[test]
fn what_is_no_trace_is_told_so() {
    assert_refused(r#"{"hidden_size": 768}"#, None, "it is JSON, but has no `traceEvents`");
    assert_refused(r#"{"traceEvents": {}}"#, Some(16), "expected an array of events");
    assert_refused(r#"{"schemaVersion": 1, "devi"#, Some(26), "it ends before its events begin");
    assert_refused("[]", None, "there are no events in it");
    assert_refused("name,start\n", Some(0), "and it begins with `name,start\\n`");
    assert_refused("", Some(0), "and it is empty");
}

#[test]
fn damage_to_a_packed_file_is_no_cut() {
    let mut packed = gzip(array(&vec![complete("a", 1, 2); 10_000]));
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert!(refusal(packed).to_string().contains("checksum"));
}

#[test]
fn nesting_and_size_have_limits() {
    let deep = format!(r#"[{{"ph":"i","ts":1,"args":{{"a":{}"#, "[".repeat(1_000_000));
    assert!(refusal(deep).to_string().contains("nested more than 200 deep"));
    assert!(
        refusal(format!("step_stats {{ {}", "a { ".repeat(1_000_000)))
            .to_string()
            .contains("nested more than 100 deep")
    );
    assert_refused([br#"[{"name":""#, &vec![b'a'; 64 << 20][..]].concat(), Some(1), "longer than 64 MiB");
}

#[test]
fn tensorflows_forms_have_offsets_too() {
    let whole = include_bytes!("../data/slow_step7.pb");
    assert_refused(&whole[..1000], Some(0), "damaged or cut short");
    assert_refused("dev_stats { device: \"a }", Some(20), "this string has no end");
    assert_refused("dev_stats { node_stats { thread_id: many } }", Some(36), "expected an integer, and found `many`");
    assert_refused("dev_stats { node_stats {", Some(24), "expected a field's name or `}`, and found the end");
}
