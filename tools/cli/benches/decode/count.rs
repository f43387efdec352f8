//! Counts what each command wrote.

use std::io::{BufRead, Read};
use std::path::Path;

fn varint(bytes: &mut impl Read) -> Option<u64> {
    let (mut value, mut byte) = (0, [0]);
    for shift in (0..64).step_by(7) {
        bytes.read_exact(&mut byte).ok()?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            break;
        }
    }
    Some(value)
}

/// The protobuf fields with this number: each one's integer, or its bytes.
fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = (u64, &[u8])> {
    let all = std::iter::from_fn(move || {
        let tag = varint(&mut message)?;
        let (value, length) = match tag & 7 {
            0 => (varint(&mut message)?, 0),
            1 => (0, 8),
            2 => (0, varint(&mut message)?),
            _ => (0, 4),
        };
        Some((tag >> 3, value, message.split_off(..length as usize)?))
    });
    all.filter(move |field| field.0 == number).map(|(_, value, bytes)| (value, bytes))
}

pub fn summary_spans(json: &mut dyn BufRead) -> u64 {
    let summary: serde_json::Value = serde_json::from_reader(json).expect("JSON");
    summary["names"].as_array().expect("names").iter().filter_map(|name| name["count"].as_u64()).sum()
}

/// The sum of the counts in one list of a summary, which is read a line at a time.
pub fn listed_spans(json: &mut dyn BufRead, list: &str) -> u64 {
    let (opening, mut is_inside, mut spans) = (format!("  \"{list}\": ["), false, 0);
    for line in json.lines().map(|line| line.expect("text")) {
        is_inside = line == opening || is_inside && line.starts_with("    ");
        let count = line.strip_prefix("      \"count\": ").filter(|_| is_inside);
        spans += count.map_or(0, |count| count.trim_end_matches(',').parse().expect("a count"));
    }
    spans
}

pub fn perfetto_slices(mut trace: &mut dyn BufRead) -> u64 {
    const TRACK_EVENT: u64 = 11;
    const TYPE: u64 = 9;
    const SLICE_BEGIN: u64 = 1;
    let (mut slices, mut packet) = (0, Vec::new());
    while let Some(length) = varint(&mut trace).and_then(|_tag| varint(&mut trace)) {
        packet.resize(length as usize, 0);
        trace.read_exact(&mut packet).expect("a whole packet");
        let types = fields(&packet, TRACK_EVENT).flat_map(|(_, event)| fields(event, TYPE));
        slices += types.filter(|&(kind, _)| kind == SLICE_BEGIN).count() as u64;
    }
    slices
}

pub fn chrome_slices(trace: &mut dyn BufRead) -> u64 {
    let (mut slices, mut line) = (0, String::new());
    while trace.read_line(&mut line).expect("text") > 0 {
        slices += u64::from(line.contains(r#""ph":"X""#));
        line.clear();
    }
    slices
}

/// Also removes the folder.
pub fn step_stats_nodes(folder: &Path) -> u64 {
    const DEV_STATS: u64 = 1;
    const NODE_STATS: u64 = 2;
    let nodes = |step: Vec<u8>| fields(&step, DEV_STATS).flat_map(|(_, device)| fields(device, NODE_STATS)).count();
    let files = folder.read_dir().expect("a folder").map(|file| std::fs::read(file.expect("a file").path()));
    let nodes: usize = files.map(|step| nodes(step.expect("a readable file"))).sum();
    std::fs::remove_dir_all(folder).expect("the folder can be removed");
    nodes as u64
}
