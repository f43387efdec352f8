//! Why a recording lacks events. A **shortage** is something that the recorder needed and did not get.
//!
//! Headers hold sets of them, one bit each. An empty set says nothing: version 1.0 kept none.

/// What there was too little of. Its number is that of its bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// A ring reached the size that `STEPTRACE_BUFFER` allows.
    Buffer = 0,
    /// The process's files reached their share of `STEPTRACE_BUDGET`.
    Budget = 1,
    /// The file system had only its reserve of bytes or inodes left, or a quota was used up.
    FileSystem = 2,
    /// The process could not open its files, as after dropping privileges.
    Permission = 3,
    /// The process had no descriptor left.
    Descriptors = 4,
    /// The event came while its thread was inside the recorder, or could not use it.
    Reentry = 5,
    /// The files were moved or removed, or left outside a `chroot`.
    Files = 6,
    /// The system refused for another reason, such as a limit on address space or file size.
    System = 7,
    /// The name table was full.
    Names = 8,
    /// A store to a file failed, and later ones went nowhere. What they held is in no count.
    Severed = 9,
    /// The ended forks of a process had used the budget that they share.
    Forks = 10,
}

impl Shortage {
    const ALL: [Self; 11] = [
        Self::Buffer,
        Self::Budget,
        Self::FileSystem,
        Self::Permission,
        Self::Descriptors,
        Self::Reentry,
        Self::Files,
        Self::System,
        Self::Names,
        Self::Severed,
        Self::Forks,
    ];

    /// The set that holds only this.
    pub const fn bit(self) -> u64 {
        1 << self as u32
    }

    /// The members of a set that this version knows.
    pub fn all_in(set: u64) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |shortage| set & shortage.bit() != 0)
    }
}
