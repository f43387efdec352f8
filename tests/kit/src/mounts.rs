//! File systems that only one test's thread and its children see.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::{lacks, wait_until};

/// A mounted file system. Dropping this unmounts it.
pub struct Mount {
    /// Where it is mounted.
    pub path: PathBuf,
    server: Option<Child>,
    scratch: TempDir,
    /// Holds the layers of an overlay.
    layers: Option<Box<Mount>>,
}

fn succeeds(command: &mut Command) -> bool {
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

impl Mount {
    fn point() -> Option<Self> {
        // SAFETY: the calls take numbers, C strings and a null. The namespace is this thread's alone.
        let is_private = unsafe {
            let (none, flags) = (c"none".as_ptr(), libc::MS_REC | libc::MS_PRIVATE);
            libc::unshare(libc::CLONE_NEWNS) == 0
                && libc::mount(none, c"/".as_ptr(), none, flags, std::ptr::null()) == 0
        };
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("mount");
        std::fs::create_dir(&path).unwrap();
        (!lacks(is_private, "a mount namespace")).then_some(Self { path, server: None, scratch, layers: None })
    }

    fn is_mounted(&self) -> bool {
        self.path.metadata().unwrap().dev() != self.scratch.path().metadata().unwrap().dev()
    }

    /// A tmpfs with these mount options.
    pub fn tmpfs(options: &str) -> Option<Self> {
        let mount = Self::point()?;
        let mounted = succeeds(Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&mount.path));
        (!lacks(mounted, "a tmpfs mount")).then_some(mount)
    }

    /// An overlay like a container's root, which starts empty.
    pub fn overlay() -> Option<Self> {
        let (layers, mut mount) = (Self::image("ext4", 1 << 30)?, Self::point()?);
        ["lower", "upper", "work"].iter().for_each(|name| std::fs::create_dir(layers.path.join(name)).unwrap());
        let options = format!("lowerdir={0}/lower,upperdir={0}/upper,workdir={0}/work", layers.path.display());
        let mounted =
            succeeds(Command::new("mount").args(["-t", "overlay", "-o", &options, "overlay"]).arg(&mount.path));
        mount.layers = Some(Box::new(layers));
        (!lacks(mounted, "an overlay mount")).then_some(mount)
    }

    /// The folder below an overlay that gets what is written to it.
    pub fn upper(&self) -> PathBuf {
        self.layers.as_ref().expect("an overlay").path.join("upper")
    }

    /// A FUSE file system, served by `bindfs`.
    pub fn fuse() -> Option<Self> {
        let mut mount = Self::point()?;
        let below = mount.scratch.path().join("below");
        std::fs::create_dir(&below).unwrap();
        let mut server = Command::new("bindfs").arg("-f").arg(below).arg(&mount.path).spawn().ok();
        if let Some(server) = &mut server {
            wait_until(|| mount.is_mounted() || server.try_wait().unwrap().is_some());
        }
        mount.server = server;
        (!lacks(mount.is_mounted(), "FUSE and bindfs")).then_some(mount)
    }

    /// A new file system in a file, made by `mkfs.KIND`.
    pub fn image(kind: &str, bytes: u64) -> Option<Self> {
        let mount = Self::point()?;
        let image = mount.scratch.path().join("image");
        std::fs::File::create(&image).unwrap().set_len(bytes).unwrap();
        let mounted = succeeds(Command::new(format!("mkfs.{kind}")).arg(&image))
            && succeeds(Command::new("mount").args(["-t", kind, "-o", "loop"]).arg(&image).arg(&mount.path));
        (!lacks(mounted, &format!("mkfs.{kind} and a loop device"))).then_some(mount)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        succeeds(Command::new("umount").arg("--lazy").arg(&self.path));
        if let Some(server) = &mut self.server {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}
