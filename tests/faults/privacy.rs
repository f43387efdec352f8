//! Who can read a recording, and who can steer where it goes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use crate::support::os::{self, STRANGER};
use crate::support::{Launch, entries, is_emulated, lacks, only_warning, printed, program, ticks};

const TEAMMATE: u32 = 4_000;

fn folder(path: PathBuf, mode: u32, owner: u32) -> PathBuf {
    fs::create_dir(&path).unwrap();
    lchown(&path, Some(owner), Some(STRANGER)).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    path
}

fn link(path: PathBuf, target: impl AsRef<Path>, owner: u32) -> PathBuf {
    symlink(target, &path).unwrap();
    lchown(&path, Some(owner), None).unwrap();
    path
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

fn set_umask(mask: u32) {
    // SAFETY: the call takes only a number.
    unsafe { libc::umask(mask) };
}

#[test]
fn a_recording_is_private_whatever_the_umask() {
    let recorded = program(|| {
        set_umask(0);
        ticks(1);
    })
    .finish();
    let folder = entries(&recorded.dir).pop().unwrap();
    assert_eq!((mode(&recorded.dir), mode(&folder)), (0o700, 0o700));
    assert_eq!(entries(folder).iter().map(|file| mode(file)).collect::<Vec<_>>(), [0o600; 4]);
}

#[test]
fn what_another_user_planted_in_a_shared_place_is_refused() {
    let program = program(|| ticks(1));
    if lacks(os::is_root(), "root, to act as two users") {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let victim = folder(scratch.path().join("victim"), 0o700, 0);
    for shared_mode in [0o1777, 0o777] {
        let shared = folder(scratch.path().join(format!("{shared_mode:o}")), shared_mode, 0);
        let planted_link = link(shared.join("link"), &victim, STRANGER);
        let planted_folder = folder(shared.join("folder"), 0o777, STRANGER);
        let own_link_to_it = link(shared.join("own"), "link", 0);
        for dir in [&planted_link, &planted_folder, &own_link_to_it] {
            for dir in [dir.clone(), dir.join("below")] {
                assert!(only_warning(&program.clone().dir(dir).finish()).contains("belongs to another user"));
            }
        }
        assert!(entries(&victim).is_empty() && entries(planted_folder).is_empty());
    }
}

#[test]
fn a_users_own_links_and_a_teams_folders_work() {
    let program = program(|| {
        os::become_stranger();
        set_umask(0o002);
        ticks(1);
    });
    if lacks(os::is_root(), "root, to act as two users") {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    fs::set_permissions(&scratch, Permissions::from_mode(0o755)).unwrap();
    let shared = folder(scratch.path().join("shared"), 0o1777, 0);
    let team = folder(scratch.path().join("team"), 0o2770, TEAMMATE);
    folder(shared.join("own"), 0o700, STRANGER);
    for dir in [
        shared.join("new/and/deep"),
        link(shared.join("own link"), "../shared/./own", STRANGER),
        link(shared.join("dangling"), "later", STRANGER),
        folder(shared.join("root's"), 0o1777, 0),
        folder(team.join("teammate's"), 0o2770, TEAMMATE),
        link(team.join("teammate's link"), folder(team.join("target"), 0o770, TEAMMATE), TEAMMATE),
        team.join("new"),
    ] {
        let recorded = program.clone().dir(&dir).finish();
        assert_eq!((recorded.stderr.as_str(), recorded.decode().counts().1), ("", 1), "{}", dir.display());
        assert_eq!(mode(&entries(dir)[0]), 0o700);
    }
    assert_eq!(mode(&team.join("new")), 0o770);
}

#[test]
fn a_set_id_program_does_not_let_its_caller_switch_recording_on() {
    let program = program(|| {
        if std::env::current_exe().unwrap().ends_with("set-id") {
            // SAFETY: the call has no arguments.
            println!("group {}", unsafe { libc::getegid() });
            return ticks(1);
        }
        fs::copy(std::env::current_exe().unwrap(), "set-id").unwrap();
        lchown("set-id", None, Some(STRANGER)).unwrap();
        fs::set_permissions("set-id", Permissions::from_mode(0o2755)).unwrap();
        assert!(std::process::Command::new("./set-id").args(std::env::args_os().skip(1)).status().unwrap().success());
    });
    if lacks(os::is_root() && !is_emulated(), "root and no emulator, to make a set-group-id program") {
        return;
    }
    let recorded = program.finish();
    if !lacks(printed(&recorded, "group") == u64::from(STRANGER), "a file system that allows set-id programs") {
        assert!(only_warning(&recorded).contains("ignoring STEPTRACE") && !recorded.dir.exists());
    }
}

#[test]
fn retention_and_snapshots_keep_away_from_what_another_user_planted() {
    let program = program(|| {
        ticks(1);
        let planted = steptrace::recording_folder().unwrap().with_file_name("link");
        let error = steptrace::snapshot(planted.join("snapshot"), None).unwrap_err();
        assert!(error.to_string().contains("belongs to another user"), "{error}");
    });
    if lacks(os::is_root(), "root, to act as two users") {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let shared = folder(scratch.path().join("shared"), 0o1777, 0);
    let planted = link(shared.join("link"), scratch.path(), STRANGER);
    let program = program.dir(&shared).env("STEPTRACE_KEEP", "0");
    program.finish();
    let theirs = entries(&shared).into_iter().find(|entry| *entry != planted).unwrap();
    lchown(&theirs, Some(STRANGER), None).unwrap();
    program.finish();
    program.finish();
    assert!(theirs.join("process").exists() && entries(&shared).len() == 3);
}
