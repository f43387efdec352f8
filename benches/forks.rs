//! What a server that forks for each request pays, in time and on disk.
//!
//! `cargo bench --bench forks -- [FORKS [FOLDER...]]`. The parent interns 50,000 names, and each child
//! records one span, under the default settings. The floor is a fork that records nothing.

#[cfg(unix)]
mod server {
    use std::io::{Read, Write};
    use std::path::Path;
    use std::time::Instant;

    use steptrace::{Name, region};
    use steptrace_decode::{Catalog, Selection, Sink};
    use steptrace_folder::bytes_on_disk;

    const NAMES: usize = 50_000;
    const BUDGET: f64 = (512 << 20) as f64;

    /// The microseconds that `body` takes in a new child, and that all of the child takes.
    fn in_fork(body: impl FnOnce()) -> [f64; 2] {
        let (mut reader, mut writer) = std::io::pipe().expect("a pipe");
        let forked = Instant::now();
        // SAFETY: this process has one thread.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let start = Instant::now();
            body();
            let failed = writer.write_all(&start.elapsed().as_secs_f64().to_le_bytes()).is_err();
            // SAFETY: the call takes only a number.
            unsafe { libc::_exit(failed.into()) };
        }
        // SAFETY: the call may be given no place for the status.
        assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child);
        let (whole, mut seconds) = (forked.elapsed().as_secs_f64(), [0; 8]);
        drop(writer);
        reader.read_exact(&mut seconds).expect("the child's time");
        [f64::from_le_bytes(seconds) * 1e6, whole * 1e6]
    }

    fn quantile(times: &[[f64; 2]], column: usize, share: f64) -> f64 {
        let mut values: Vec<_> = times.iter().map(|time| time[column]).collect();
        values.sort_by(f64::total_cmp);
        values[((values.len() - 1) as f64 * share) as usize]
    }

    pub fn run(dir: &Path, forks: usize) {
        let names: Vec<_> =
            (0..NAMES).map(|index| Name::new(&format!("model/layer-{index:06}/dense/MatMul"))).collect();
        region!("start").end();
        let (mut times, mut floors) = (Vec::new(), Vec::new());
        for index in 0..forks {
            times.push(in_fork(|| region!(names[index % NAMES]).end()));
            floors.extend((index % 10 == 0).then(|| in_fork(|| ())));
        }
        println!(
            "| Forks | First event: median | p99 | Whole fork, over one that records nothing |\n|---|---|---|---|"
        );
        let parts = times.chunks(forks.div_ceil(10)).zip(floors.chunks(floors.len().div_ceil(10)));
        for (part, (times, floors)) in parts.enumerate() {
            let [median, p99] = [0.5, 0.99].map(|share| quantile(times, 0, share));
            let ratio = quantile(times, 1, 0.5) / quantile(floors, 1, 0.5);
            println!("| to {} | {median:.0} us | {p99:.0} us | {ratio:.2} |", (part + 1) * forks / 10);
        }
        struct Nothing;
        impl Sink for Nothing {}
        let run = Catalog::open([dir]).expect("the recordings").load_newest();
        let report = run.decode(&Selection::default(), &mut Nothing);
        assert_eq!((report.events.written, report.events.dropped, report.damaged), (forks as u64 + 1, 0, 0));
        let sizes: Vec<_> = run.processes().iter().map(|process| bytes_on_disk(&process.description().path)).collect();
        println!("\nThe largest child takes {} KiB; the target is 48.", sizes[1..].iter().max().unwrap_or(&0) >> 10);
        let budgets = sizes.iter().sum::<u64>() as f64 / BUDGET;
        println!("{} are kept. All take {budgets:.2} of the budget; the target is 2.", sizes.len() - 1);
    }
}

#[cfg(not(unix))]
fn main() {}

#[cfg(unix)]
fn main() {
    let mut words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let forks = if words.is_empty() { "100000".to_owned() } else { words.remove(0) };
    if let Some(dir) = std::env::var_os("STEPTRACE_BENCH_DIR") {
        return server::run(dir.as_ref(), forks.parse().expect("a number of forks"));
    }
    if words.is_empty() {
        words = vec!["/dev/shm".to_owned(), env!("CARGO_TARGET_TMPDIR").to_owned()];
    }
    for place in words {
        println!("\nIn {place}:\n");
        let scratch = tempfile::tempdir_in(place).expect("a temporary folder");
        let mut server = steptrace_testkit::command(std::env::current_exe().expect("this benchmark"));
        server.envs(["STEPTRACE_BENCH_DIR", "STEPTRACE_DIR"].map(|name| (name, scratch.path())));
        assert!(server.env("STEPTRACE", "1").arg(&forks).status().expect("the server").success());
    }
}
