//! What `summary --by` costs, over a plain summary of the same recording.

use std::path::Path;

use crate::input::Counts;
use crate::measure::{Cost, run, written};

const ROUNDS: usize = 5;
const TARGET: f64 = 1.5;

/// The least CPU time of each command. They take turns, so that a change of load reaches all.
fn compare(dir: &Path, spans: u64, keys: &[&str]) -> Vec<Cost> {
    let cost = |key: Option<&str>| {
        let words: Vec<_> =
            ["summary", "--json"].into_iter().chain(key.into_iter().flat_map(|key| ["--by", key])).collect();
        // Parsing the output here would raise the peak memory of later children.
        let (counted, cost) =
            run(&words, dir, 2, |out| crate::count::listed_spans(out, key.map_or("names", |_| "groups")));
        assert_eq!(counted, spans, "{words:?}");
        cost
    };
    let round = |_| Vec::from_iter([None].into_iter().chain(keys.iter().copied().map(Some)).map(cost));
    let least = |(one, other): (Cost, Cost)| if other.cpu_ns < one.cpu_ns { other } else { one };
    (0..ROUNDS).map(round).reduce(|all, next| all.into_iter().zip(next).map(least).collect()).expect("a round")
}

pub fn measure(spans: u64) {
    let scratch = tempfile::tempdir().expect("a temporary folder");
    let training = [("rows", "of a quarter of the ops, in ranges"), ("batch_size", "of the steps"), ("thread", "")];
    let requests = [("tokens", "of half the ops, in ranges"), ("tenant", "of the steps, text"), ("time:1s", "")];
    let cases = [
        ("threads", spans, Counts::of_about(spans).1.spans, training),
        ("requests", spans / 3, spans / 3 * 3, requests),
    ];
    println!(
        "\n| Recording | `--by` | The field is | Over plain `summary` | Target | Peak MiB |\n|---|---|---|---|---|---|"
    );
    for (shape, size, spans, keys) in cases {
        let dir = written(&scratch, shape, size);
        let costs = compare(&dir, spans, &keys.map(|(key, _)| key));
        for ((key, field), cost) in keys.into_iter().zip(&costs[1..]) {
            let (ratio, target) =
                (cost.cpu_ns / costs[0].cpu_ns, if field.is_empty() { String::new() } else { TARGET.to_string() });
            println!("| {spans} spans, {shape} | {key} | {field} | {ratio:.2} | {target} | {:.0} |", cost.peak_mib);
        }
        std::fs::remove_dir_all(dir).expect("the recording can be removed");
    }
}
