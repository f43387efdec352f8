//! Sizes and durations.
#![no_main]

use steptrace_format::syntax::{parse_duration, parse_size};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let decorated = format!(" \"{}\", ", text.to_ascii_uppercase());
    if let Ok(bytes) = parse_size(text) {
        assert_eq!(parse_size(&bytes.to_string()), Ok(bytes));
        assert_eq!(parse_size(&decorated), Ok(bytes));
    }
    if let Ok(ns) = parse_duration(text) {
        assert_eq!(parse_duration(&format!("{}.{:09}s", ns / 1_000_000_000, ns % 1_000_000_000)), Ok(ns));
        // A capital M could mean months, and is refused.
        assert_eq!(parse_duration(&decorated.replace('M', "m")), Ok(ns));
    }
    if let Ok(number) = text.parse::<u64>()
        && !text.starts_with('+')
    {
        assert_eq!(parse_size(&format!("{text}KiB")).ok(), number.checked_mul(1024));
        assert_eq!(parse_duration(&format!("{text}ms")).ok(), number.checked_mul(1_000_000));
    }
});
