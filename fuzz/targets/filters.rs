//! Levels, sampling and globs, and the filters of the command line. The first byte picks which.
#![no_main]

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::LazyLock;

use steptrace::{Filter, Sampling};
use steptrace_format::syntax::{check_glob, glob_matches};
use steptrace_testkit::synthetic::{Process, Site, Value};

const FLAGS: [&str; 10] =
    ["step", "from", "to", "process", "thread", "category", "name", "min-duration", "run", "where"];

static RECORDING: LazyLock<PathBuf> = LazyLock::new(|| {
    Process::new().rank(1).buffer_bytes(8192).write(tempfile::tempdir().unwrap().keep(), |recording| {
        recording.thread("main").step(7, 0..900, |main| {
            let fields =
                [("a", Value::Int(-3)), ("b", Value::Float(0.5)), ("c", "text".into()), ("d", Value::Uints(&[2]))];
            main.span(
                Site::activity("dense", "MatMul"),
                100..500,
                &fields.map(|(name, value)| (recording.field(name), value)),
            );
        });
    })
});

/// The definition of a match: the places in the text that each start of the glob can reach.
fn reference_matches(glob: &str, text: &str) -> bool {
    let (text, mut glob): (Vec<char>, _) = (text.chars().collect(), glob.chars());
    let mut reached: Vec<bool> = (0..=text.len()).map(|at| at == 0).collect();
    while let Some(symbol) = glob.next() {
        let literal = if symbol == '\\' { glob.next() } else { Some(symbol) };
        let reaches = |at: usize| match symbol {
            '*' => reached[..=at].contains(&true),
            _ => at > 0 && reached[at - 1] && (symbol == '?' || literal == Some(text[at - 1])),
        };
        reached = (0..=text.len()).map(reaches).collect();
    }
    reached[text.len()]
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, Ok(text))) = input.split_first().map(|(choice, text)| (choice, str::from_utf8(text))) else {
        return;
    };
    match usize::from(choice % 13).checked_sub(3).map(|flag| FLAGS[flag]) {
        Some(flag) => {
            let argument = format!("--{flag}={text}");
            let code = steptrace_fuzz::tool([OsStr::new("steps"), argument.as_ref(), RECORDING.as_os_str()]);
            assert!(code <= 2);
        }
        None if choice % 13 == 0 => {
            if let Ok(filter) = text.parse::<Filter>() {
                assert_eq!(filter.to_string().parse().ok(), Some(filter));
            }
        }
        None if choice % 13 == 1 => {
            if let Ok(sampling) = text.parse::<Sampling>() {
                std::hint::black_box([0, 1, 1000, u64::MAX].map(|id| sampling.records(id)));
            }
        }
        None => {
            let (glob, name) = text.split_once('\n').unwrap_or((text, text));
            assert!(check_glob(glob).is_err() || glob_matches(glob, name) == reference_matches(glob, name));
        }
    }
});
