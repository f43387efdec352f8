//! The Markdown tables.

use crate::Samples;
use crate::measure::{Case, Job, percentile};
use crate::peers::ENTRIES;

/// A title, and the job and the figure under it.
type Column = (&'static str, Job, &'static str);

fn cell(samples: &Samples, peer: &'static str, &(_, job, figure): &Column) -> Option<String> {
    let mut values = samples.get(&(peer, job, figure.to_owned()))?.clone();
    Some(match (figure, percentile(&mut values, 0.5)) {
        // A share is that of the worst round, and is never rounded up to all.
        ("recorded", _) => format!("{:.2}%", (values[0] * 1e4).floor() / 100.0),
        ("bytes", bytes) => format!("{bytes:.1}"),
        ("off", ratio) => format!("{ratio:.3}"),
        (_, ratio) => format!("{ratio:.2}"),
    })
}

fn table(samples: &Samples, title: &str, columns: &[Column]) {
    let titles: Vec<_> = columns.iter().map(|(title, ..)| *title).collect();
    println!("\n### {title}\n\n| Peer | {} |\n|---|{}", titles.join(" | "), "--:|".repeat(columns.len()));
    for entry in &ENTRIES {
        let cells: Vec<_> = columns.iter().map(|column| cell(samples, entry.name, column)).collect();
        if cells.iter().any(Option::is_some) {
            let cells: Vec<_> = cells.iter().map(|cell| cell.as_deref().unwrap_or("")).collect();
            println!("| {} | {} |", entry.name, cells.join(" | "));
        }
    }
}

pub fn print(samples: &Samples, rounds: u64, spans: u64) {
    let floors = samples.iter().filter(|((_, _, figure), _)| figure == "floor");
    let floor_ns = percentile(&mut floors.flat_map(|(_, values)| values).copied().collect::<Vec<_>>(), 0.5);
    println!(
        "Times are per span, over a floor of {floor_ns:.1} ns, as medians of {rounds} rounds. The first lap is a thread's \
         first {spans} spans, and the steady state as many after its buffers have filled. End to end is the CPU time of \
         all threads, from the first span until everything is written. Files are on tmpfs unless the row says otherwise. \
         A peer is left out of a case that it has no means for."
    );
    let off = |title, case| (title, Job::Off(case), "off");
    table(
        samples,
        "Off",
        &[off("Static name", Case::Static), off("A number", Case::Number), off("Dynamic name", Case::Dynamic)],
    );
    for (title, job) in [
        ("On: static name", Job::On(Case::Static, 1)),
        ("On: a number", Job::On(Case::Number, 1)),
        ("On: dynamic name", Job::On(Case::Dynamic, 1)),
        ("On: static name, two threads", Job::On(Case::Static, 2)),
    ] {
        let columns = [
            ("Recording thread, first lap", job, "first"),
            ("Recording thread, steady state", job, "steady"),
            ("End to end", job, "all"),
            ("Bytes a span", job, "bytes"),
            ("Recorded", job, "recorded"),
        ];
        table(samples, title, &columns);
    }
    table(samples, "One span in steady state", &["p50", "p99", "p99.9"].map(|name| (name, Job::Latency, name)));
    table(samples, &format!("SIGKILL straight after {spans} spans"), &[("Left to read", Job::Kill, "recorded")]);
}
