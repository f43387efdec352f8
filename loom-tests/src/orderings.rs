//! The proof that the models can fail, and that they leave no ordering out.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{self, Acquire, Release, SeqCst};

use crate::memory::{REACHED, WEAKENING, Weakening};
use crate::models;

/// The halves of the orderings on a line. A compiler fence orders a thread only against its own
/// signal handlers, which loom does not have.
fn halves(line: &str) -> Vec<Ordering> {
    let code = line.split("//").next().unwrap_or("").trim();
    if code.starts_with("use ") || code.contains("compiler_fence(") {
        return Vec::new();
    }
    let code = code.replace("EventKind::Release", "").replace("Release = ", "");
    let outside_strings = code.split('"').step_by(2);
    let words = outside_strings.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let halves_of = |word| match word {
        "Acquire" => &[Acquire][..],
        "Release" => &[Release],
        "AcqRel" => &[Acquire, Release],
        "SeqCst" => &[SeqCst],
        _ => &[],
    };
    words.flat_map(halves_of).copied().collect()
}

fn scan(root: &Path, path: PathBuf, found: &mut Vec<Weakening>) {
    if let Ok(entries) = fs::read_dir(root.join(&path)) {
        entries.for_each(|entry| scan(root, path.join(entry.unwrap().file_name()), found));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let file: &Path = Box::leak(path.into_boxed_path());
        for (text, line) in fs::read_to_string(root.join(file)).unwrap().lines().zip(1..) {
            found.extend(halves(text).into_iter().map(|half| Weakening { file, line, half }));
        }
    }
}

#[test]
fn the_scan_finds_each_way_to_write_an_ordering() {
    assert_eq!(halves("word.store(1, Ordering::Release); // Acquire"), [Release]);
    assert_eq!(halves("a.fetch_add(1, AcqRel) + b.load(SeqCst)"), [Acquire, Release, SeqCst]);
    assert_eq!(halves(r#"site(EventKind::Release, "Acquire", Relaxed)"#), []);
}

#[test]
fn weakening_any_ordering_breaks_a_model() {
    let (root, mut weakenings) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Vec::new());
    ["format/src", "src"].into_iter().for_each(|folder| scan(&root, folder.into(), &mut weakenings));
    assert!(!weakenings.is_empty(), "the sources were not found");
    let mut missed = Vec::new();
    for weakening in weakenings {
        let place = format!("{}:{} {:?}", weakening.file.display(), weakening.line, weakening.half);
        WEAKENING.set(Some(weakening));
        REACHED.set(false);
        // To save time, the models that are named after the file come first.
        let stem = weakening.file.file_stem().unwrap().to_string_lossy();
        // After a miss, every model has run to its end, so a line that none has used is uncovered.
        let mut models = if missed.is_empty() || weakening.was_used() { models::ALL.to_vec() } else { Vec::new() };
        models.sort_by_key(|model| !model.name.starts_with(&*stem));
        match models.iter().find_map(|model| Some((model.name, model.explore().err()?))) {
            Some((model, promise)) if REACHED.get() => println!("{place}: {model} needs it so that {promise}"),
            Some((model, promise)) => panic!("{model} breaks a promise with nothing weakened: {promise}"),
            None if REACHED.get() => missed.push(format!("{place}: no model needs it; remove it, or extend a model")),
            None => missed.push(format!("{place}: no model runs it; use `steptrace_format::handoff`, or add a model")),
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
