//! The keys of attributes. Readers ignore the well-known keys that they do not know.

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident = $number:literal $text:literal,)*) => {
        $($(#[$doc])* pub const $name: u32 = $number;)*

        /// The name of a well-known key, as the macros' options spell it.
        pub const fn name(key: u32) -> Option<&'static str> {
            match key {
                $($number => Some($text),)*
                _ => None,
            }
        }
    };
}

keys! {
    /// The event's name: an op, a tensor, a counter.
    NAME = 1 "name",
    /// An `EventKind`.
    KIND = 2 "kind",
    /// A `Category`.
    CATEGORY = 3 "category",
    /// The level, from 1 to 4.
    LEVEL = 4 "level",
    /// In a site, repeated: the names of its fields.
    FIELD_NAME = 5 "field_name",
    /// In a site: the source file.
    FILE = 6 "file",
    /// In a site: the source line.
    LINE = 7 "line",
    /// An op's type.
    OP_TYPE = 8 "op_type",
    /// The device, if it is not the thread's.
    DEVICE = 9 "device",
    /// Repeated: an op's inputs, as `n`, `n:1` or `^n`.
    INPUT = 10 "input",
    /// The session whose graph a registered op belongs to.
    SESSION = 11 "session",
    /// True in a site that is a node of a graph.
    GRAPH_NODE = 12 "graph_node",
    /// The caller's own timeline label.
    LABEL = 13 "label",
    /// The caller's own start, or a point's time, in Unix nanoseconds.
    START = 14 "start",
    /// The caller's own end, in Unix nanoseconds.
    END = 15 "end",
    /// When the work was ready to run: ticks, or Unix nanoseconds.
    SCHEDULED = 16 "scheduled",
    /// When an op's kernel started: ticks, or Unix nanoseconds.
    KERNEL_START = 17 "kernel_start",
    /// When an op's kernel ended: ticks, or Unix nanoseconds.
    KERNEL_END = 18 "kernel_end",
    /// The span failed. The value is the reason.
    FAILED = 19 "failed",
    /// True if the work was abandoned before it finished.
    CANCELLED = 20 "cancelled",
    /// Nanoseconds of the span that were spent running, for work that is polled.
    BUSY = 21 "busy",
    /// A counter's value.
    VALUE = 22 "value",
    /// A transfer's source device.
    FROM = 23 "from",
    /// A transfer's destination device.
    TO = 24 "to",
    /// The size of a transfer, a collective or a release.
    BYTES = 25 "bytes",
    /// A transfer's method.
    METHOD = 26 "method",
    /// Text after a transfer's label.
    DETAILS = 27 "details",
    /// Tells apart transfers of one tensor in one step.
    ID = 28 "id",
    /// A collective's group.
    GROUP = 29 "group",
    /// The number of ranks in the group.
    SIZE = 30 "size",
    /// This process's rank in the group.
    RANK = 31 "rank",
    /// The collective's number within its group.
    SEQ = 32 "seq",
    /// A flow starts here. Its id is unique in the process.
    FLOW_OUT = 33 "flow",
    /// Repeated: this event waited for, or was caused by, that flow.
    FLOW_IN = 34 "follows",
    /// Joins device work to its launch.
    CORRELATION = 35 "correlation",
    /// A track of the device, in place of the thread's.
    STREAM = 36 "stream",
    /// The clock of `START` and `END`, if it is not the host's wall clock.
    CLOCK_DOMAIN = 37 "clock_domain",
    /// Opens a group for one output. The value is its slot.
    OUTPUT = 38 "output",
    /// In an output: TensorFlow's `DataType`.
    DTYPE = 39 "dtype",
    /// In an output: the dimensions.
    SHAPE = 40 "shape",
    /// In an output or an allocation: the bytes asked for.
    REQUESTED_BYTES = 41 "requested_bytes",
    /// In an output: the bytes that the allocator gave.
    ALLOCATED_BYTES = 42 "allocated_bytes",
    /// In an output: the allocator.
    ALLOCATOR = 43 "allocator",
    /// In an output: the allocator's id for the buffer.
    ALLOCATION_ID = 44 "allocation_id",
    /// In an output: the input whose buffer it shares.
    ALIAS_INPUT = 45 "alias_input",
    /// Opens a group for an op's use of one allocator. The value is the allocator.
    MEMORY = 46 "memory",
    /// In a memory group: all bytes allocated.
    TOTAL_BYTES = 47 "total_bytes",
    /// In a memory group: the most bytes held at once.
    PEAK_BYTES = 48 "peak_bytes",
    /// In a memory group: the bytes still held at the end.
    LIVE_BYTES = 49 "live_bytes",
    /// In a memory group: the bytes in use in the whole allocator.
    BYTES_IN_USE = 50 "bytes_in_use",
    /// Opens a group for one allocation. The value is the allocator.
    ALLOCATION = 51 "allocation",
    /// In an allocation: when, in ticks or Unix nanoseconds.
    ALLOCATED_AT = 52 "allocated_at",
    /// Joins an allocation to its release. Unique in the process.
    ALLOCATION_LINK = 53 "allocation_link",
    /// An op's scratch memory.
    TEMPORARY_BYTES = 54 "temporary_bytes",
    /// Memory that an op keeps between steps.
    PERSISTENT_BYTES = 55 "persistent_bytes",
    /// True if a panic ended the span, by unwinding through its guard.
    PANICKED = 56 "panicked",
    /// True if the span began and ended while its thread unwound, in a destructor.
    CLEANUP = 57 "cleanup",
    /// In a note: the serial of a step that turned out to be none.
    DISCARDED = 58 "discarded",
    /// Which poll of its `tracing` span this is, from 2. The first has no number.
    POLL = 59 "poll",

    /// In a description: the program's file name.
    PROGRAM = 96 "program",
    /// In a description: the run id.
    RUN = 97 "run",
    /// In a description: the host's name.
    HOST = 98 "host",
    /// In a description: the kernel's id for this boot.
    BOOT_ID = 99 "boot_id",
    /// In a description: the process id.
    PID = 100 "pid",
    /// In a description: ids for this process, its parent, and so on up, that are not reused.
    LINEAGE = 101 "lineage",
    /// In a description: the id of the recording that this process was forked from.
    PARENT = 102 "parent",
    /// In a description: `counter` or `os`.
    CLOCK = 103 "clock",
    /// In a description, repeated: the names of the categories, in order.
    CATEGORY_NAME = 104 "category_name",
    /// In a description: the folder that holds the live files, if it is another one.
    STORAGE = 105 "storage",
    /// In a note: the levels from now on, as `STEPTRACE` spells them.
    FILTER = 106 "filter",
    /// In a note: the globs of the names muted from now on, one per line.
    MUTED = 107 "muted",
    /// In a note: when it was made, on the monotonic clock.
    NOTED_AT = 108 "noted_at",
    /// In a description: how often Slurm, and then torchrun, had restarted the process's job.
    RESTARTS = 109 "restarts",
    /// In a description: the host and port at which the ranks of its job meet.
    RENDEZVOUS = 110 "rendezvous",
    /// In a description: the run id that `steptrace record` made up. `RUN` is this or a launcher's.
    MADE_UP_RUN = 111 "made_up_run",
    /// In a description: true if the process is a fork of its parent, and has run no other program.
    FORKED = 112 "forked",
    /// In a description: some of its parent's other children that were alive at its start, by ids as in `LINEAGE`.
    SIBLINGS = 113 "siblings",
    /// In a description: true if the host's name was given in the settings.
    HOST_IS_GIVEN = 114 "host_is_given",
    /// In a description: which steps are recorded, as `STEPTRACE_SAMPLE` spells it, unless all are.
    SAMPLING = 119 "sampling",
    /// In a capture's description: the id and the serial of the step that it is for.
    CAPTURED_STEP = 120 "captured_step",
    /// In a capture's description: `slow`, `failed`, or `open` if the step had not ended.
    CAPTURED_AS = 121 "captured_as",
    /// In a capture's description: the nanoseconds that the step had taken.
    CAPTURED_NS = 122 "captured_ns",
    /// In a description: the id that the process shares with those that it forks or was forked from.
    FAMILY = 124 "family",
    /// In a description: the file name of the trace that the recording was imported from.
    IMPORTED = 125 "imported",
}

/// Key `SITE_FIELD + n` is the field that the site names `n`th.
pub const SITE_FIELD: u32 = 128;
/// A field whose name did not fit in the name table.
pub const UNNAMED_FIELD: u32 = 255;
/// Key `NAMED_FIELD + id` is a field whose name is in the name table.
pub const NAMED_FIELD: u32 = 256;
