//! The fixed structures of a recording. Each is a whole number of little-endian words.

use core::mem::offset_of;

use bytemuck::Pod;

/// The file with the process's description and its detached spans.
pub const PROCESS_FILE: &str = "process";
/// The file with the name table.
pub const NAMES_FILE: &str = "names";
/// The empty file that the process keeps locked while it lives.
pub const LOCK_FILE: &str = "lock";
/// A ring's file is this prefix and its number.
pub const RING_FILE_PREFIX: &str = "ring-";

/// Changes when a reader of the earlier version could not read the files.
pub const MAJOR_VERSION: u32 = 1;
/// Changes when something is added that earlier readers skip.
pub const MINOR_VERSION: u32 = 1;

/// A part of a structure. Deriving `Pod` instead would have every user compile a procedural macro,
/// which takes longer than all the rest of the recorder.
trait Field {
    fn write(&self, bytes: &mut [u8]);
    fn read(bytes: &[u8]) -> Self;
}

/// The fields that are plain numbers.
trait Plain: Pod {}

impl Plain for u32 {}
impl Plain for u64 {}
impl<const N: usize> Plain for [u64; N] where Self: Pod {}

impl<T: Plain> Field for T {
    #[inline(always)]
    fn write(&self, bytes: &mut [u8]) {
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(self));
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])
    }
}

macro_rules! layout {
    ($(#[$meta:meta])* $name:ident[$words:literal] { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(C, align(8))]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == $words * 8 && 0 $(+ size_of::<$type>())* == $words * 8);

        impl Field for $name {
            #[inline(always)]
            fn write(&self, bytes: &mut [u8]) {
                $(self.$field.write(&mut bytes[offset_of!(Self, $field)..]);)*
            }

            #[inline(always)]
            fn read(bytes: &[u8]) -> Self {
                Self { $($field: Field::read(&bytes[offset_of!(Self, $field)..]),)* }
            }
        }

        impl From<[u64; $words]> for $name {
            #[inline(always)]
            fn from(words: [u64; $words]) -> Self {
                Self::read(bytemuck::cast_slice(&words))
            }
        }

        impl $name {
            /// The size in words.
            pub const WORDS: usize = $words;

            /// The structure as words.
            #[inline(always)]
            pub fn words(&self) -> [u64; $words] {
                let mut words = [0; $words];
                self.write(bytemuck::cast_slice_mut(&mut words));
                words
            }

            /// Reads the structure from the start of `words`, if they are enough.
            #[inline(always)]
            pub fn from_words(words: &[u64]) -> Option<Self> {
                words.first_chunk::<$words>().map(|&words| words.into())
            }
        }
    };
}

/// The index of the word that holds a field of a structure.
#[macro_export]
macro_rules! word_of {
    ($type:ty, $field:ident) => {
        ::core::mem::offset_of!($type, $field) / 8
    };
}

layout! {
    /// Three clocks read at one moment.
    Anchor[3] {
        /// The recording's clock.
        ticks: u64,
        /// The monotonic clock.
        monotonic_ns: u64,
        /// The wall clock.
        unix_ns: u64,
    }
}

layout! {
    /// The thread that writes a ring.
    ThreadState[2] {
        /// From 1, and unique in the process. 0 says that the ring's thread has exited.
        serial: u32,
        /// The operating system's id, which can repeat.
        os_id: u32,
        /// Its name in the name table, or 0.
        name: u32,
        /// Its device in the name table, or 0 for the process's default.
        device: u32,
    }
}

layout! {
    /// The step that a thread is in.
    StepState[3] {
        /// The caller's id.
        id: u64,
        /// Which step of the process this is, from 1. [`StepState::BY_ID`] if the caller gave only
        /// an id, and 0 outside any step.
        serial: u64,
        /// Its session in the name table, or 0.
        session: u32,
        /// One more than the step's own level, or 0 if it has none.
        level: u32,
    }
}

impl StepState {
    /// The serial of a step that was named by its id alone.
    pub const BY_ID: u64 = u64::MAX;
    /// Outside any step.
    pub const NONE: Self = Self { id: 0, serial: 0, session: 0, level: 0 };
}

layout! {
    /// The counts of forked children that have no recording to hold them.
    ForkLoss[5] {
        /// How many forks had a recording, which was removed to make room.
        recycled: u64,
        /// The events that their rings took.
        overwritten: u64,
        /// The events that they had counted as dropped.
        dropped: u64,
        /// How many forks got no recording at their first event.
        refused: u64,
        /// The events that those had while they were without one.
        refused_events: u64,
    }
}

layout! {
    /// The start of the `process` file. The description follows it.
    ProcessHeader[32] {
        /// [`ProcessHeader::MAGIC`].
        magic: u64,
        /// See [`MAJOR_VERSION`].
        major: u32,
        /// See [`MINOR_VERSION`].
        minor: u32,
        /// A reader must refuse a recording with a bit here that it does not know.
        required_features: u64,
        /// A reader may ignore these bits.
        optional_features: u64,
        /// The recording's random id.
        id: u64,
        /// The length of the description.
        description_words: u64,
        /// When recording started.
        started: Anchor,
        /// When the process exited normally, or zeros. `unix_ns` is written last.
        exited: Anchor,
        /// How many ring files have been created.
        rings: u64,
        /// In a copy of a running process's recording, when it was made. Else zeros.
        copied: Anchor,
        /// Events that were dropped and are counted in no ring.
        dropped: u64,
        /// 1 once a detached span has found no free slot.
        slots_ran_out: u64,
        /// Not 0 once the process has taken a step or joined a collective, without which it holds no rank.
        /// It is [`ProcessHeader::AS_HELPER`] in a fork whose rank is another's, and otherwise 1.
        took_part: u64,
        /// Tells this file from a copy of it, by its inode and its time of birth. It can be 0.
        origin: u64,
        /// 1 in an archive whose maker could not tell whether the process had ended.
        fate_unknown: u64,
        /// Zeros.
        unused: [u64; 2],
        /// The set of each [`Shortage`](crate::shortage::Shortage) that has dropped an event, but for a ring's own.
        shortages: u64,
        /// How many of the process's forks have started to record as root. Readers need not know.
        root_forks: u64,
        /// What forks of this process, or of one of its relatives, have lost with their recordings.
        forks: ForkLoss,
        /// Zeros.
        reserved: [u64; 2],
    }
}

impl ProcessHeader {
    /// Starts the file.
    pub const MAGIC: u64 = u64::from_le_bytes(*b"STEPTRC\n");
    /// See [`ProcessHeader::took_part`].
    pub const AS_HELPER: u64 = 2;
    /// The word where the slots of detached spans start.
    pub const SLOTS_AT: usize = 1024;
    /// The word whose low half is a robust futex, unless the description reaches it. It holds a
    /// thread's id while that lives, and the kernel marks it when the process ends.
    pub const WITNESS_AT: usize = 511;
    /// The most slots that the file holds.
    pub const MAX_SLOTS: usize = 4096;

    /// The header of a new recording.
    pub fn new(id: u64, started: Anchor, description_words: usize) -> Self {
        Self {
            magic: Self::MAGIC,
            major: MAJOR_VERSION,
            minor: MINOR_VERSION,
            id,
            description_words: description_words as u64,
            started,
            ..Self::default()
        }
    }
}

layout! {
    /// The start of a ring's file. Its slots follow, and then its blocks.
    RingHeader[16] {
        /// [`RingHeader::MAGIC`], written last.
        magic: u64,
        /// The id of the recording.
        recording: u64,
        /// The ring's number in the recording.
        number: u64,
        /// The size of a block.
        block_words: u64,
        /// How many slots the ring has.
        slots: u64,
        /// How many blocks the ring has. It grows only when the newest block is the last in the file.
        blocks: u64,
        /// The sequence number of the newest block, or of the one before it.
        newest: u64,
        /// Events that the ring's threads dropped.
        dropped: u64,
        /// When the ring filled up in `stop` mode, on the monotonic clock, or 0.
        stopped_ns: u64,
        /// Zeros.
        reserved: [u64; 5],
        /// How many blocks had been overwritten when the ring last grew.
        skipped: u64,
        /// The [`Shortage`](crate::shortage::Shortage) that last kept the ring from growing, as a set.
        shortage: u64,
    }
}

impl RingHeader {
    /// Starts the file.
    pub const MAGIC: u64 = u64::from_le_bytes(*b"STEPRING");
    /// The largest block that this version writes.
    pub const MAX_BLOCK_WORDS: usize = 4096;
    /// The most slots that this version gives a ring.
    pub const MAX_SLOTS: usize = 128;
    /// The slots that share a page with the header. They are all that a seed uses.
    pub const FEW_SLOTS: usize = 12;
    /// The words of a block that lie in its first page. They are all that a seed uses.
    pub const SEED_BLOCK_WORDS: usize = 496;

    /// The word where the block with this index starts.
    pub const fn block_at(&self, index: u64) -> usize {
        Self::WORDS + self.slots as usize * crate::slot::WORDS + (index * self.block_words) as usize
    }

    /// The index of the block that holds, or held, this sequence number.
    pub fn index_of(&self, sequence: u64) -> u64 {
        sequence.wrapping_sub(1).wrapping_sub(self.skipped) % self.blocks.max(1)
    }

    /// The sequence number of the oldest block that the ring holds beside the `newest`.
    pub fn oldest(&self, newest: u64) -> u64 {
        newest.saturating_sub(self.blocks).max(self.skipped).saturating_add(1)
    }
}

layout! {
    /// The start of a block: all that is needed to decode its records.
    BlockHeader[12] {
        /// From 1. It is 0 in a block that is empty or being rewritten.
        sequence: u64,
        /// The words committed, header included, in both halves.
        committed: u64,
        /// How many events the ring took before this block.
        events_before: u64,
        /// What the first records count their ticks from.
        anchor: Anchor,
        /// The thread of the first records.
        thread: ThreadState,
        /// The step of the first records.
        step: StepState,
        /// See [`BlockHeader::checksum`].
        check: u64,
    }
}

impl BlockHeader {
    /// A hash of the ring's identity and of the header, but for `committed` and `check`.
    pub fn checksum(&self, recording: u64, ring: u64) -> u64 {
        let fixed = Self { committed: recording, check: ring, ..*self };
        fixed.words().iter().fold(0, |hash, &word| mix(hash, word))
    }
}

/// Folds a word into a hash.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// The word that [`mix`] folded into `hash` to give `mixed`.
pub const fn unmix(hash: u64, mixed: u64) -> u64 {
    // This factor times that of `mix` is 1.
    (mixed ^ mixed >> 32).wrapping_mul(0xf1de_83e1_9937_733d) ^ hash
}

const _: () = assert!(unmix(7, mix(7, u64::MAX - 9)) == u64::MAX - 9);

layout! {
    /// Names a span by the place of its begin record.
    SpanRef[2] {
        /// The ring's number.
        ring: u32,
        /// [`SpanRef::DETACHED`] and [`SpanRef::SHORTENED`].
        flags: u32,
        /// The block's sequence number times the block size, plus the offset in the block.
        position: u64,
    }
}

impl SpanRef {
    /// The span has left its thread's stack.
    pub const DETACHED: u32 = 1;
    /// The attributes after this `Origin` are fewer or shorter than those of the begin record.
    pub const SHORTENED: u32 = 2;
    /// Only in a slot of the process: this is no span, but a step that is left out of the recording.
    pub const LEFT_OUT: u32 = 4;
}

layout! {
    /// A copy of a begin record that decodes without its block. Its attributes follow it.
    Origin[10] {
        /// The span.
        span: SpanRef,
        /// `ticks` of the anchor in force at the begin.
        anchor_ticks: u64,
        /// `monotonic_ns` of that anchor.
        anchor_ns: u64,
        /// The thread that began the span.
        thread: ThreadState,
        /// The step that it began in.
        step: StepState,
        /// The begin record's head, with the length of the attributes that follow here.
        head: u64,
    }
}
