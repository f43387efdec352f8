//! A place: where commands run, as whom, and with which data folder.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use serde_json::Value;
use steptrace_testkit::mounts::Mount;
use steptrace_testkit::{lacks, lacks_program};
use tempfile::TempDir;

use crate::program::{self, Program};
use crate::tool::{self, Ran};

/// Docker's layout. `$1` is the root, `$2` the binaries, `$3` the volume, and `$4` the id of a boot or nothing.
const CONTAINER: &str = r#"set -e; cd "$1"
    mkdir -p binaries volume work dev proc tmp
    for name in bin etc lib lib64 sbin usr; do
        if [ -L /$name ]; then [ -L $name ] || cp -P /$name .; elif [ -d /$name ]; then mkdir -p $name; mount --bind -o ro /$name $name; fi
    done
    mount --bind "$2" binaries; mount --bind "$3" volume; mount -t proc proc proc; mount -t tmpfs dev dev
    mkdir dev/shm; mount -t tmpfs -o size=64m shm dev/shm; touch dev/null; mount --bind /dev/null dev/null
    if [ -n "$4" ]; then echo "$4" >dev/boot; mount --bind dev/boot proc/sys/kernel/random/boot_id; fi
    cut -c1-12 /proc/sys/kernel/random/uuid >/proc/sys/kernel/hostname
    exec chroot . sh -c 'cd /work; echo ready; while read line; do :; done'"#;

/// The binaries, in a folder that every user can reach.
fn gather_binaries() -> TempDir {
    let (folder, tool) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_steptrace")));
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let all = [
        ("steptrace", tool.to_owned()),
        ("program", std::env::current_exe().unwrap()),
        ("dataflow", tool.with_file_name("dataflow")),
    ];
    for (name, path) in all.iter().filter(|(_, path)| path.exists()) {
        let copy = folder.path().join(name);
        if fs::hard_link(path, &copy).is_err() {
            // A file that this process had open for writing could be busy in another test's child.
            assert!(Command::new("cp").arg(path).arg(copy).status().unwrap().success());
        }
    }
    folder
}

/// What a container is started from, and what outlasts it.
pub struct Image {
    pub root: Mount,
    pub volume: Mount,
    binaries: TempDir,
}

impl Image {
    pub fn new() -> Option<Rc<Self>> {
        let (root, volume) = (Mount::overlay()?, Mount::image("ext4", 256 << 20)?);
        let can_contain = Command::new("unshare").args(["--pid", "--fork", "true"]).status();
        let lacks_namespaces = lacks(can_contain.is_ok_and(|status| status.success()), "a pid namespace");
        (!lacks_namespaces && !lacks_program("pgrep"))
            .then(|| Rc::new(Self { root, volume, binaries: gather_binaries() }))
    }

    pub fn has(&self, binary: &str) -> bool {
        self.binaries.path().join(binary).exists()
    }
}

/// Dropping a container ends all its processes.
pub struct Place {
    /// The data folder, as commands in the place see it.
    pub dir: PathBuf,
    /// The words that run a command there.
    launcher: Vec<OsString>,
    binaries: PathBuf,
    keeper: Option<Child>,
    _keep_alive: Box<dyn std::any::Any>,
}

impl Place {
    /// The data folder is in `folder`, which `keep_alive` provides.
    pub fn in_folder(folder: &Path, keep_alive: impl std::any::Any) -> Self {
        let gathered = gather_binaries();
        let (dir, binaries) = (folder.join("steptrace.data"), gathered.path().to_owned());
        let launcher = vec!["env".into(), "-C".into(), folder.into()];
        Self { dir, launcher, binaries, keeper: None, _keep_alive: Box::new((keep_alive, gathered)) }
    }

    /// Wherever temporary folders are.
    pub fn temporary() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().to_owned();
        Self::in_folder(&folder, scratch)
    }

    pub fn on(mount: Option<Mount>) -> Option<Self> {
        mount.map(|mount| Self::in_folder(&mount.path.clone(), mount))
    }

    /// The same, as the user `nobody`.
    pub fn for_nobody(mut self) -> Self {
        let folder = self.dir.parent().unwrap();
        std::os::unix::fs::chown(folder, Some(65534), Some(65534)).unwrap();
        fs::set_permissions(folder.parent().unwrap(), fs::Permissions::from_mode(0o755)).unwrap();
        self.launcher.extend(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"].map(OsString::from));
        self
    }

    /// A container with its own pids, mounts and host name. The data folder is on its root.
    pub fn container(image: &Rc<Image>) -> Self {
        Self::container_in_boot(image, "")
    }

    /// The same, in which the kernel's id for this boot is `boot`.
    pub fn container_in_boot(image: &Rc<Image>, boot: &str) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--mount", "--uts", "--fork", "--kill-child", "sh", "-c", CONTAINER, "sh"]);
        command.args([&image.root.path, image.binaries.path(), &image.volume.path, Path::new(boot)]);
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(keeper.stdout.take().unwrap()).lines().next().expect("it starts").unwrap(), "ready");
        let children = Command::new("pgrep").args(["--parent", &keeper.id().to_string()]).output().unwrap();
        let first = String::from_utf8(children.stdout).unwrap();
        let launcher =
            ["nsenter", "--target", first.trim(), "--pid", "--mount", "--uts", "--root", "--wd"].map(OsString::from);
        let (dir, binaries) = ("/work/steptrace.data".into(), "/binaries".into());
        Self { dir, launcher: launcher.into(), binaries, keeper: Some(keeper), _keep_alive: Box::new(image.clone()) }
    }

    /// Moves a container's data folder to its volume.
    pub fn on_volume(mut self) -> Self {
        self.dir = "/volume/steptrace.data".into();
        self
    }

    pub fn binary(&self, name: &str) -> PathBuf {
        self.binaries.join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = steptrace_testkit::command(&self.launcher[0]);
        command.args(&self.launcher[1..]).arg(program).env("STEPTRACE_DIR", &self.dir);
        command.env_remove("TMPDIR").env_remove("XDG_RUNTIME_DIR");
        command
    }

    /// The program, set to record.
    pub fn program(&self) -> Command {
        let mut command = self.command(self.binary("program"));
        command.args(program::ARGUMENTS).env("STEPTRACE", "1");
        command
    }

    #[track_caller]
    pub fn start(&self, orders: &[&str]) -> Program {
        Program::start(&mut self.program(), orders)
    }

    pub fn steptrace(&self, words: &[&str]) -> Ran {
        tool::run(self.command(self.binary("steptrace")).args(words))
    }

    #[track_caller]
    pub fn json(&self, words: &[&str]) -> Value {
        self.steptrace(&[words, &["--json"]].concat()).exits(0).json()
    }

    /// The states of all processes in the data folder, in the order in which they started.
    #[track_caller]
    pub fn states(&self) -> Vec<String> {
        let info = self.json(&["info", "--all-runs"]);
        let mut processes = tool::items(&info["processes"]).to_vec();
        processes.sort_by_key(|process| process["start_unix_ns"].to_string());
        processes.iter().map(|process| process["state"].as_str().unwrap().to_owned()).collect()
    }

    /// Cleans as hard as can be, and returns how many attempts went.
    #[track_caller]
    pub fn clean(&self) -> usize {
        tool::items(&self.json(&["clean", "--keep", "0"])["removed"]).len()
    }

    /// The names in a folder of this place, but for hidden ones.
    #[track_caller]
    pub fn list(&self, folder: impl AsRef<OsStr>) -> Vec<String> {
        tool::run(self.command("ls").arg(folder)).exits(0).stdout.lines().map(str::to_owned).collect()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        // That ends the input of the container's first process.
        self.keeper.iter_mut().for_each(|keeper| _ = keeper.wait());
    }
}

/// Makes a test for each place out of a function that takes one.
macro_rules! in_every_place {
    ($check:ident) => {
        mod $check {
            use steptrace_testkit::mounts::Mount;

            use crate::place::{Image, Place, in_every_place};

            in_every_place! { @each $check
                ext4: Place::on(Mount::image("ext4", 1 << 30)),
                xfs: Place::on(Mount::image("xfs", 1 << 30)),
                tmpfs: Place::on(Mount::tmpfs("size=1g")),
                overlay: Place::on(Mount::overlay()),
                container: Image::new().map(|image| Place::container(&image)),
                container_with_a_volume: Image::new().map(|image| Place::container(&image).on_volume()),
                nobody_on_tmpfs: Place::on(Mount::tmpfs("size=1g")).map(Place::for_nobody),
                nobody_on_an_overlay: Place::on(Mount::overlay()).map(Place::for_nobody),
            }
        }
    };
    (@each $check:ident $($name:ident: $place:expr,)*) => {
        $(#[test]
        fn $name() {
            $place.iter().for_each(super::$check);
        })*
    };
}

pub(crate) use in_every_place;
