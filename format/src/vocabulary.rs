//! The categories, levels and kinds of events.

/// The finest level. Level 1 is the coarsest, and 0 means off.
pub const MAX_LEVEL: u8 = 4;

macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// Every value, in the order of their numbers in a recording.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// The name used in settings and in the tool's output.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                formatter.pad(self.as_str())
            }
        }
    };
}

named_enum! {
    /// What kind of work an event belongs to. Each category has its own level.
    Category {
        /// An op's execution.
        Compute = "compute",
        /// A part of an op.
        Inner = "inner",
        /// Handing a closure to a thread pool.
        ScheduleClosure = "schedule_closure",
        /// Running a closure that was scheduled.
        RunClosure = "run_closure",
        /// Transfers and collectives.
        Communication = "communication",
        /// Copies within a host, or to and from a device.
        Memcpy = "memcpy",
        /// Allocating and releasing memory.
        Memory = "memory",
        /// Loading input, or waiting for it.
        Input = "input",
        /// Blocking on something else.
        Wait = "wait",
        /// Launching work on a device.
        Launch = "launch",
        /// Work that ran on a device.
        Kernel = "kernel",
        /// The forward pass.
        Forward = "forward",
        /// The backward pass.
        Backward = "backward",
        /// The optimizer's update.
        Optimization = "optimization",
        /// Steps themselves.
        Step = "step",
        /// Anything else.
        User = "user",
    }
}

named_enum! {
    /// What an event stands for: which macro recorded it.
    EventKind {
        /// A span of any work.
        Region = "region",
        /// A span of one op's execution.
        Activity = "activity",
        /// An activity that also tags the device work launched inside it.
        Annotation = "annotation",
        /// The span of a step.
        Step = "step",
        /// The receiving side of a transfer.
        Transfer = "transfer",
        /// One rank's part in a collective.
        Collective = "collective",
        /// A span on a device's stream, reported afterwards.
        DeviceWork = "device_work",
        /// A point in time.
        Instant = "instant",
        /// A sample of a value.
        Counter = "counter",
        /// The sending side of a transfer.
        Sent = "sent",
        /// The point where work was handed to another thread.
        Schedule = "schedule",
        /// The point where device work was launched.
        Launch = "launch",
        /// The point where an op's allocation was released.
        Release = "release",
        /// The sending side of a transfer, for as long as the send takes.
        Sending = "sending",
    }
}

impl EventKind {
    /// Whether events of this kind have a duration.
    pub const fn is_span(self) -> bool {
        (self as u8) < Self::Instant as u8 || matches!(self, Self::Sending)
    }

    /// Whether it is the sending side of a transfer. The tensor leaves at the event's start.
    pub const fn is_send(self) -> bool {
        matches!(self, Self::Sent | Self::Sending)
    }
}
