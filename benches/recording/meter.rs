//! Timing a case against the floor, and checking what it recorded.

use std::time::{Duration, Instant};

use criterion::Criterion;
use steptrace_decode::{Catalog, Point, Selection, Sink, Span};
pub use steptrace_testkit::floor::floor;

pub const WARM_UP: Duration = Duration::from_millis(300);
pub const MEASUREMENT: Duration = Duration::from_secs(1);
/// Long enough to hold many changes of block, and short enough to fit between interruptions.
pub const SLICE: u64 = 20_000;

#[inline(never)]
pub fn time(count: u64, body: &mut impl FnMut(u64)) -> Duration {
    let start = Instant::now();
    for index in 0..count {
        body(index);
    }
    start.elapsed()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// How many events this process has written, and how many of those that decode have a name that starts so.
pub fn recorded(name: &str) -> (u64, u64) {
    struct Named<'a>(&'a str, u64);
    impl Sink for Named<'_> {
        fn span(&mut self, span: &Span<'_>) {
            self.1 += u64::from(span.name().starts_with(self.0));
        }
        fn point(&mut self, point: &Point<'_>) {
            self.1 += u64::from(point.name().starts_with(self.0));
        }
    }
    let Some(folder) = steptrace::recording_folder() else { return (0, 0) };
    let mut named = Named(name, 0);
    let report =
        Catalog::open([folder]).expect("the recording").load_newest().decode(&Selection::default(), &mut named);
    assert_eq!((report.damaged, report.events.dropped), (0, 0));
    (report.events.written, named.1)
}

pub struct Meter {
    criterion: Criterion,
    floors_ns: Vec<f64>,
    rows: Vec<(String, f64, Option<f64>)>,
}

impl Meter {
    pub fn new(criterion: Criterion) -> Self {
        Self { criterion, floors_ns: Vec::new(), rows: Vec::new() }
    }

    /// Measures `body`, each call of which must record one event with the `expected` name, or none.
    pub fn case(&mut self, title: &str, target: Option<f64>, expected: Option<&str>, mut body: impl FnMut(u64)) {
        let (before, _) = recorded("");
        let (mut calls, mut ratios) = (0, Vec::new());
        self.criterion.bench_function(title, |bencher| {
            bencher.iter_custom(|mut left| {
                let mut total = Duration::ZERO;
                calls += left;
                while left > 0 {
                    let count = left.min(SLICE);
                    let elapsed = time(count, &mut body);
                    if count == SLICE {
                        let floor = floor(SLICE / 10) * 10;
                        ratios.push(elapsed.div_duration_f64(floor));
                        self.floors_ns.push(floor.as_nanos() as f64 / SLICE as f64);
                    }
                    (total, left) = (total + elapsed, left - count);
                }
                total
            });
        });
        drop(body);
        let (after, decoded) = recorded(expected.unwrap_or(""));
        assert_eq!(after - before, expected.map_or(0, |_| calls), "{title}: events written");
        assert!(expected.is_none() || decoded >= calls.min(100_000), "{title}: only {decoded} events decode");
        if calls > 0 {
            self.add(title, median(ratios), target);
        }
    }

    /// Whether the filter on the command line selects a case that criterion does not time.
    pub fn selects(&self, title: &str) -> bool {
        std::env::args().skip(1).find(|word| !word.starts_with('-')).is_none_or(|filter| title.contains(&filter))
    }

    pub fn add(&mut self, title: &str, figure: f64, target: Option<f64>) {
        self.rows.push((title.to_owned(), figure, target));
    }

    pub fn print(self) {
        println!(
            "\nThe floor is {:.1} ns.\n\n| Case | Measured | Target | |\n|---|---|---|---|",
            median(self.floors_ns)
        );
        for (title, figure, target) in self.rows {
            let verdict = target.map_or("", |target| if figure <= target { "met" } else { "MISSED" });
            println!(
                "| {title} | {figure:.3} | {} | {verdict} |",
                target.map(|target| target.to_string()).unwrap_or_default()
            );
        }
    }
}
