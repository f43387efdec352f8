//! Input that is neither a folder nor an archive's file.
#![cfg(target_os = "linux")]

use steptrace_testkit::lacks;

use crate::outputs::scratch;
use crate::tool::{json, shell};

#[test]
fn a_piped_archive_is_read() {
    let dir = scratch(3);
    let expected = json(&["summary"], dir.path().join("a.steptrace"));
    for script in [
        "cat a.steptrace | steptrace summary --json /dev/stdin",
        "steptrace snapshot -o - data | steptrace summary --json -",
        "steptrace summary --json - < a.steptrace",
        "steptrace summary --json <(gzip < a.steptrace | gzip -d)",
        "mkfifo pipe; cat a.steptrace > pipe & steptrace summary --json pipe",
    ] {
        assert_eq!(shell(&dir, script).exits(0).json(), expected, "{script}");
    }
    shell(&dir, "cat a.steptrace | steptrace diff - <(cat a.steptrace)").exits(0);
    shell(&dir, "true | steptrace info -").exits(1).says("nothing came through the pipe");
    shell(&dir, "echo hello | steptrace info -").exits(1).says("/dev/stdin is not a steptrace recording");
    shell(&dir, "head -c -9 a.steptrace | steptrace info -").exits(3).says("/dev/stdin at byte");
}

#[test]
fn one_file_of_a_recording_stands_for_its_folder() {
    let dir = scratch(3);
    let expected = json(&["summary"], dir.path().join("data"));
    for file in ["ring-0", "process", "names"] {
        let ran = shell(&dir, &format!("cd data/one; steptrace summary --json {file}")).exits(0).says("reading all of");
        assert_eq!((ran.json(), ran.stderr.lines().count()), (expected.clone(), 1));
    }
    shell(&dir, "cp data/one/ring-0 alone; steptrace info alone").exits(1).says("give the folder that has it");
    shell(&dir, "steptrace clean --keep 0 data/one/ring-0 || true; test -e data/one/ring-0").exits(0);
}

#[test]
fn a_packed_folder_gets_the_command_that_unpacks_it() {
    let dir = scratch(3);
    for (program, pack, name, unpacker) in [
        ("tar", "tar -c data", "data.tar", "tar -xf"),
        ("gzip", "tar -cz data", "data.tar.gz", "tar -xf"),
        ("gzip", "tar -cz data", "data.TGZ", "tar -xf"),
        ("gzip", "gzip < a.steptrace", "a.steptrace.gz", "gzip -d"),
        ("zstd", "tar -c data | zstd", "data.tar.zst", "tar -xf"),
        ("zip", "zip -qr - data", "data.zip", "unzip"),
    ] {
        if !lacks(shell(&dir, &format!("command -v {program}")).code == Some(0), program) {
            let ran = shell(&dir, &format!("{pack} > {name}; steptrace info {name}"));
            ran.exits(1).says(&format!("unpack it with `{unpacker}`"));
        }
    }
}
