//! What the model examples share: options, downloads, an input, and the measure of overhead.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

/// Each of these words is one token.
const SENTENCE: &str = "[CLS] a flight recorder keeps the last few seconds of every thread , so that a crash or a hang \
                        can be explained long after the whole program is gone . [SEP]";
/// With fewer, even the extremes are not a 95% interval of the median.
const FEWEST_PAIRS: usize = 6;

/// The command line.
pub struct Options {
    model: Option<PathBuf>,
    pub steps: u64,
    pub overhead_pairs: Option<usize>,
    pub chrome: Option<PathBuf>,
}

impl Options {
    /// Reads the arguments, which can be those in `usage`. Exits if they are wrong.
    pub fn parse(usage: &str) -> Self {
        let fail = |problem: &str| -> ! {
            eprintln!("{problem}\nOptions: {usage}");
            std::process::exit(2)
        };
        let mut options = Self { model: None, steps: 3, overhead_pairs: None, chrome: None };
        let mut arguments = std::env::args_os().skip(1);
        while let Some(name) = arguments.next() {
            let name = name.to_string_lossy();
            if !name.starts_with("--") || !usage.contains(&format!("[{name} ")) {
                fail(&format!("there is no option {name}"));
            }
            let value = arguments.next().unwrap_or_else(|| fail(&format!("{name} needs a value")));
            let at_least = |least: usize| {
                let number = value.to_str().and_then(|text| text.parse().ok()).filter(|&number| number >= least);
                number.unwrap_or_else(|| fail(&format!("{name} needs a number from {least} up")))
            };
            match &*name {
                "--steps" => options.steps = at_least(1) as u64,
                "--overhead" => options.overhead_pairs = Some(at_least(FEWEST_PAIRS)),
                "--model" => options.model = Some(value.into()),
                _ => options.chrome = Some(value.into()),
            }
        }
        options
    }

    /// One of the model's files: in the user's folder, or else downloaded from the hub once.
    pub fn file(&self, repository: &str, name: &str) -> io::Result<PathBuf> {
        if let Some(path) = self.model.as_ref().map(|folder| folder.join(name)) {
            let missing = || io::Error::other(format!("{} is missing: it is a file of {repository}", path.display()));
            return if path.is_file() { Ok(path) } else { Err(missing()) };
        }
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/hub").join(repository).join(name);
        if !path.is_file() {
            let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
            download(&format!("{}/{repository}/resolve/main/{name}", hub.trim_end_matches('/')), &path)?;
        }
        Ok(path)
    }

    /// The token ids of one sentence.
    pub fn tokens(&self, repository: &str) -> io::Result<Vec<i64>> {
        let vocabulary = std::fs::read_to_string(self.file(repository, "vocab.txt")?)?;
        let id = |word| {
            let line = vocabulary.lines().position(|line| line == word);
            line.map(|line| line as i64).ok_or_else(|| io::Error::other(format!("vocab.txt lacks {word:?}")))
        };
        SENTENCE.split_whitespace().map(id).collect()
    }
}

fn download(url: &str, path: &Path) -> io::Result<()> {
    eprintln!("downloading {url}");
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--location", "--silent", "--show-error", "--retry", "3", "--create-dirs", "--output"]);
    if curl.arg(&partial).arg(url).status().is_ok_and(|status| status.success()) {
        return std::fs::rename(partial, path);
    }
    let _ = std::fs::remove_file(partial);
    Err(io::Error::other(format!("curl could not download {url}; get the model yourself, and give --model FOLDER")))
}

/// Prints the mean of the tokens' states, which is the sentence's embedding.
pub fn print_embedding(states: &[f32], tokens: usize) {
    let width = states.len() / tokens;
    let mean = |column| states.iter().skip(column).step_by(width).sum::<f32>() / tokens as f32;
    println!("embedding: {:?}", (0..width).map(mean).collect::<Vec<_>>());
}

/// Prints how much slower `infer(true)`, which records, is than `infer(false)`, which does not.
///
/// The two run in pairs, each first in turn. The interval is that of the median of the pairs'
/// ratios, from their ranks, so it assumes nothing about the shape of the noise.
pub fn print_overhead<E>(pairs: usize, mut infer: impl FnMut(bool) -> Result<(), E>) -> Result<(), E> {
    let mut time = |recorded| {
        let start = Instant::now();
        infer(recorded).map(|()| start.elapsed().as_secs_f64())
    };
    time(false)?;
    let (mut percents, mut plain_ms) = (Vec::new(), Vec::new());
    for pair in 0..pairs {
        let is_recorded_first = pair % 2 == 0;
        let (first, second) = (time(is_recorded_first)?, time(!is_recorded_first)?);
        let (recorded, plain) = if is_recorded_first { (first, second) } else { (second, first) };
        percents.push((recorded / plain - 1.0) * 100.0);
        plain_ms.push(plain * 1e3);
    }
    let median = |values: &mut Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values[(pairs - 1) / 2].midpoint(values[pairs / 2])
    };
    let (percent, plain_ms, outside) = (median(&mut percents), median(&mut plain_ms), outside_interval(pairs));
    let (low, high) = (percents[outside], percents[pairs - 1 - outside]);
    println!("overhead: {percent:+.3}% (95% interval {low:+.3}% to {high:+.3}%, {pairs} pairs, {plain_ms:.1} ms each)");
    Ok(())
}

/// How many of `count` sorted samples lie below a 95% interval of their median, and as many above.
fn outside_interval(count: usize) -> usize {
    // The number of samples below the true median is binomial. Logarithms keep its terms from underflowing.
    let (mut log_chance, mut tail) = (-(count as f64) * std::f64::consts::LN_2, 0.0);
    let within_tail = (0..count).take_while(|&below| {
        tail += log_chance.exp();
        log_chance += ((count - below) as f64 / (below + 1) as f64).ln();
        tail <= 0.025
    });
    within_tail.count().saturating_sub(1)
}

#[test]
fn the_interval_has_the_ranks_of_the_sign_test() {
    assert_eq!([6, 9, 20, 100].map(|count| outside_interval(count) + 1), [1, 2, 6, 40]);
}
