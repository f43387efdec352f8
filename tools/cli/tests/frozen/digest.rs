//! Short forms of outputs. Each shows enough to tell what changed, and has checksums of the rest.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crc32c::{crc32c, crc32c_append};
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

pub fn bytes(path: &Path) -> String {
    let bytes = fs::read(path).unwrap();
    format!("{} bytes, checksum {:08x}\n", bytes.len(), crc32c(&bytes))
}

pub fn lines(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    format!(
        "{} lines, {}{}",
        text.lines().count(),
        bytes(path),
        text.split_inclusive('\n').take(16).collect::<String>()
    )
}

/// A line for each object, with its keys in order. A list shows its first items and its last.
pub fn json(path: &Path) -> String {
    let (mut value, mut out): (Value, _) = (serde_json::from_slice(&fs::read(path).unwrap()).unwrap(), String::new());
    value.sort_all_objects();
    write_json(&mut out, "", &value, 6);
    out
}

fn write_json(out: &mut String, at: &str, value: &Value, shown: usize) {
    match value {
        Value::Object(members) => {
            let is_long = |value: &Value| (value.is_object() || value.is_array()) && value.to_string().len() > 120;
            let (long, short): (Vec<_>, Vec<_>) = members.iter().partition(|(_, value)| is_long(value));
            let short: String = short.iter().map(|(key, value)| format!(" {key}={value}")).collect();
            *out += &format!("{at}:{short}\n");
            long.iter().for_each(|(key, value)| write_json(out, &format!("{at}.{key}"), value, shown));
        }
        Value::Array(items) => {
            if items.len() > shown {
                *out +=
                    &format!("{at}: {} items, checksum {:08x}\n", items.len(), crc32c(value.to_string().as_bytes()));
            }
            for (index, item) in items.iter().enumerate().filter(|it| it.0 + 1 < shown || it.0 + 1 == items.len()) {
                write_json(out, &format!("{at}[{index}]"), item, (shown / 3).max(1));
            }
        }
        _ => *out += &format!("{at}: {value}\n"),
    }
}

/// The events of each phase and category, in any order.
pub fn chrome(path: &Path) -> String {
    let mut groups = BTreeMap::<_, (u64, u32)>::new();
    for event in fs::read_to_string(path).unwrap().lines() {
        let text_of = |key: &str| event.split_once(key).and_then(|(_, rest)| rest.split('"').next()).unwrap_or("-");
        let (count, sum) = groups.entry(format!("{} {}", text_of("\"ph\":\""), text_of("\"cat\":\""))).or_default();
        (*count, *sum) = (*count + 1, sum.wrapping_add(crc32c(event.trim_matches(',').as_bytes())));
    }
    groups.iter().map(|(group, (count, sum))| format!("{group}: {count} lines, checksum {sum:08x}\n")).collect()
}

/// For each table, its rows and a checksum of each column that has values.
pub fn parquet(root: &Path) -> String {
    let inside = |folder: &Path| {
        let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let describe = |table: &Path| {
        let (mut rows, mut columns) = (0, BTreeMap::<String, u32>::new());
        for file in inside(table).iter().flat_map(|run| inside(run)).flat_map(|host| inside(&host)) {
            let reader = SerializedFileReader::new(fs::File::open(file).unwrap()).unwrap();
            rows += reader.metadata().file_metadata().num_rows();
            for group in (0..reader.num_row_groups()).map(|group| reader.get_row_group(group).unwrap()) {
                for (index, chunk) in group.metadata().columns().iter().enumerate() {
                    if chunk.statistics().and_then(|it| it.null_count_opt()) != Some(chunk.num_values() as u64) {
                        let sum = columns.entry(chunk.column_path().string()).or_default();
                        for page in group.get_column_page_reader(index).unwrap() {
                            *sum = crc32c_append(*sum, page.unwrap().buffer());
                        }
                    }
                }
            }
        }
        let columns: String = columns.iter().map(|(name, sum)| format!(" {name}={sum:08x}")).collect();
        format!("{}: {rows} rows{columns}\n", table.file_name().unwrap().display())
    };
    inside(root).iter().map(|table| describe(table)).collect()
}
