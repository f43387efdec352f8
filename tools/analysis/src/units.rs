//! Numbers as people read them.

/// `1,234,567`
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 step` or `1,234 steps`
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Three significant digits, in the largest unit that leaves a whole part.
fn scaled(mut value: f64, base: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / base, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// `12.3 ms`
pub fn duration(ns: u64) -> String {
    scaled(ns as f64, 1000.0, &["ns", "us", "ms", "s"])
}

/// `1.50 MiB`
pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// A float to six significant digits: `0.693147`, `1500.25` or `3e-9`.
pub fn number(value: f64) -> String {
    let rounded = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e15).contains(&f64::abs(rounded)) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// `2026-01-31 12:00:00.250 UTC`
pub fn time(unix_ns: u64) -> String {
    let time = jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    time.strftime("%Y-%m-%d %H:%M:%S%.3f UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        assert_eq!(
            [999, 1000, 9_996, 999_600, 12_340_000].map(duration),
            ["999 ns", "1.00 us", "10.0 us", "1.00 ms", "12.3 ms"]
        );
        assert_eq!([16, 3 << 19].map(bytes), ["16 B", "1.50 MiB"]);
        assert_eq!([2f64.ln(), -1500.25, 3e-9, f64::NAN].map(number), ["0.693147", "-1500.25", "3e-9", "NaN"]);
        assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
    }
}
