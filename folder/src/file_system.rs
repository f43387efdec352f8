//! What kind of file system a folder is on, as far as that changes what its locks mean.

use std::path::Path;

/// A kind of file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    /// A disk of this machine. A mapping keeps its file open and locked.
    Disk,
    /// tmpfs, which in this respect is like a disk.
    Memory,
    /// overlayfs, a container's root. A mapping keeps only the file below open, and so no lock.
    Overlay,
    /// 9p, which is what gVisor calls all that it passes through from its host.
    Sandbox,
    /// NFS, FUSE and the rest. Another machine may write to it, and keep its locks to itself.
    Other,
}

impl FileSystem {
    /// That of `path`.
    #[cfg(target_os = "linux")]
    pub fn of(path: &Path) -> Self {
        use std::os::unix::ffi::OsStrExt;
        // From statfs(2), and from the sources of ZFS and bcachefs.
        const EXT: u32 = 0xef53;
        const XFS: u32 = 0x5846_5342;
        const BTRFS: u32 = 0x9123_683e;
        const F2FS: u32 = 0xf2f5_2010;
        const ZFS: u32 = 0x2fc1_2fc1;
        const BCACHEFS: u32 = 0xca45_1a4e;
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        const OVERLAY: u32 = 0x794c_7630;
        const V9FS: u32 = 0x0102_1997;
        let Ok(path) = std::ffi::CString::new(path.as_os_str().as_bytes()) else { return Self::Other };
        let mut status = std::mem::MaybeUninit::uninit();
        // SAFETY: the path is a C string, and the call has filled `status` when it returns 0.
        let status = unsafe { (libc::statfs(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
        match status.map(|status| status.f_type as u32) {
            Some(EXT | XFS | BTRFS | F2FS | ZFS | BCACHEFS) => Self::Disk,
            Some(TMPFS | RAMFS) => Self::Memory,
            Some(OVERLAY) => Self::Overlay,
            Some(V9FS) => Self::Sandbox,
            _ => Self::Other,
        }
    }

    /// That of `path`. Only Linux tells the kinds apart.
    #[cfg(not(target_os = "linux"))]
    pub fn of(_path: &Path) -> Self {
        Self::Disk
    }

    /// Whether only processes of this machine can map its files.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Disk | Self::Memory | Self::Overlay)
    }
}
