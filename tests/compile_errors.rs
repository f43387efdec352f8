//! Misuse of the macros gets a compile error that says what to write.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A function's body, and a part of what the compiler must say about it.
const MISUSES: &[(&str, &str)] = &[
    (r#"let _r = region!("x", level = 2);"#, "`level` is an option of `region!`: write `level: value`"),
    (r#"let _t = transfer!("x", from: "a", to: "b", bytes = 1);"#, "write `bytes: value`"),
    (r#"let _r = region!("x", rows: 2);"#, "`region!` has no option `rows:`; for a field, write `rows = value`"),
    (r#"let _r = region!("x", level: 0);"#, "write a level from 1 to 4"),
    (r#"instant!("x", level: 5);"#, "write a level from 1 to 4"),
    (r#"let _on = enabled!(level: 5);"#, "write a level from 1 to 4"),
    (r#"let _on = enabled!(level = 2);"#, "write `enabled!(category: Compute, level: 2)`"),
    (r#"let _a = activity!("x");"#, "`op_type` is missing: write `activity!(name, op_type)`"),
    (r#"let _a = activity!("x", device: "d");"#, "`op_type` is missing"),
    (r#"let _a = annotation!("x", rows = 1);"#, "`op_type` is missing"),
    (r#"counter!("x");"#, "`value` is missing: write `counter!(name, value)`"),
    (r#"let _r = region!();"#, "the name comes first"),
    (r#"let _r = region!(level: 2);"#, "the name comes first"),
    (r#"let _s = step!();"#, "a step needs its id"),
    (r#"let _t = transfer!("x", from: "a");"#, "`transfer!` needs the option `to: value`"),
    (r#"let _r = region!("x", 64);"#, "write `option: value` or `field = value`"),
    (r#"let _r = region!(7u8 + 1);"#, "write a string or a `steptrace::Name`"),
    (r#"instant!("x", unit = ());"#, "`()` cannot be recorded"),
    (r#"instant!("x", start: 0.5f64);"#, "write Unix nanoseconds or a `SystemTime`"),
    (
        r#"instant!("x", a=1, b=1, c=1, d=1, e=1, f=1, g=1, h=1, i=1, j=1, k=1, l=1, m=1, n=1, o=1, p=1, q=1);"#,
        "at most 16 fields",
    ),
    (r#"let r = region!("x"); std::thread::spawn(move || r.end());"#, "cannot be sent between threads"),
    (r#"region!("x");"#, "bind it to a name such as `_span`"),
    (r#"step!(1);"#, "bind it to a name such as `_step`"),
    (r#"transfer!("x", from: "a", to: "b");"#, "bind it to a name such as `_span`"),
];

const SIXTEEN_FIELDS: &str = r#"let _a = activity!("x", "Op", category: Inner, level: 2, device: "d", label: "l",
    a=1, b=1, c=1, d=1, e=1, f=1, g=1, h=1, i=1, j=1, k=1, l=1, m=1, n=1, o=1, p=1);"#;

/// Returns the compiler's errors, if it has any.
fn compile(library: &Path, body: &str) -> Option<String> {
    let scratch = tempfile::tempdir().unwrap();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "-Dwarnings", "--out-dir"])
        .arg(scratch.path())
        .arg(format!("-Ldependency={}", library.parent().unwrap().display()))
        .arg(format!("--extern=steptrace={}", library.display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("rustc starts");
    write!(rustc.stdin.take().unwrap(), "use steptrace::*;\npub fn case() {{\n{body}\n}}").unwrap();
    let output = rustc.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// The builds of the library that lie beside this test, newest first.
fn libraries() -> Vec<PathBuf> {
    let folder = std::fs::read_dir(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let is_library = |name: &str| name.starts_with("libsteptrace-") && name.ends_with(".rlib");
    let mut found: Vec<_> = folder.flatten().filter(|file| is_library(&file.file_name().to_string_lossy())).collect();
    found.sort_by_key(|file| std::cmp::Reverse(file.metadata().unwrap().modified().unwrap()));
    found.iter().map(|file| file.path()).collect()
}

#[test]
fn each_misuse_gets_its_message() {
    let library = libraries().into_iter().find(|library| compile(library, SIXTEEN_FIELDS).is_none());
    let library = library.expect("a correct use compiles, without warnings");
    let wrong: Vec<_> = MISUSES
        .iter()
        .map(|(body, message)| (body, message, compile(&library, body).unwrap_or_default()))
        .filter(|(_, message, errors)| !errors.contains(*message))
        .map(|(body, message, errors)| format!("{body}\nshould say {message:?}, and says:\n{errors}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
