//! The public macros. Each one only names its kind of event and its defaults.

mod expand;

/// Begins a step with a `u64` id. This thread is in it until the [`Step`](crate::Step) drops.
///
/// | Option | Meaning |
/// |---|---|
/// | `session: name` | Tells apart the steps of several graphs or loops whose ids overlap |
/// | `trace: level` | This step's own level, as a `u8` or an `Option<u8>`, whatever sampling says. 0 records nothing of it; 1 to 4 record at least that level in the categories that are on |
///
/// ```
/// let step = steptrace::step!(7, session: "train", batch = 64);
/// step.field("loss", 0.25);
/// ```
#[macro_export]
macro_rules! step {
    () => { ::core::compile_error!("a step needs its id: write `step!(id)`") };
    ($id:expr $(, $($rest:tt)*)?) => {
        $crate::__step!({$id} {::core::option::Option::None} {::core::option::Option::None} [] $($($rest)*)?)
    };
}

/// Begins a span of any work, which ends when the [`Span`](crate::Span) drops. Its category is `User`.
///
/// `after: guard` ends that span and begins this one on one reading of the clock.
///
/// ```
/// let name = format!("reshard_{}", 2);
/// let _region = steptrace::region!(name, category: Inner, level: 2, rows = 64, layout = "row");
/// ```
#[macro_export]
macro_rules! region {
    ($($input:tt)*) => { $crate::__event!(@name ["region" Region User begin [] []] [] $($input)*) };
}

/// Begins one execution of an op, given its name and its type. It becomes a `NodeExecStats`.
///
/// Its category is `Compute`. An [`Op`](crate::Op) does the same for a node that is known beforehand.
///
/// | Option | Meaning |
/// |---|---|
/// | `device: name` | In place of the thread's device |
/// | `expensive: false` | Level 2, for an op that is too cheap to record by default |
/// | `after: guard` | Ends that span and begins this one on one reading of the clock |
/// | `label: text` | A timeline label, in place of `NAME = OP(INPUTS)` |
/// | `scheduled:`, `kernel_start:`, `kernel_end:` | The caller's own times |
///
/// ```
/// let mut running = steptrace::Span::default();
/// for name in ["dense1", "dense2"] {
///     running = steptrace::activity!(name, "MatMul", after: running);
/// }
/// ```
#[macro_export]
macro_rules! activity {
    ($($input:tt)*) => { $crate::__event!(@name ["activity" Activity Compute begin [] []] [op_type] $($input)*) };
}

/// Begins an [`activity!`](crate::activity) that also tags the device work [launched](crate::launch) inside it.
///
/// The tags of nested annotations join with `::`.
///
/// ```
/// let _op = steptrace::annotation!("conv1", "Conv2D");
/// steptrace::launch!("winograd", correlation: 17);
/// ```
#[macro_export]
macro_rules! annotation {
    ($($input:tt)*) => { $crate::__event!(@name ["annotation" Annotation Compute begin [] []] [op_type] $($input)*) };
}

/// Marks the launch of device work, which [`device_work!`](crate::device_work) later reports under the same
/// `correlation:` id. Its category is `Launch`.
///
/// `device:` and `stream:` say where the work goes, so that after a hang or a kill it is known without its report.
#[macro_export]
macro_rules! launch {
    ($($input:tt)*) => { $crate::__event!(@name ["launch" Launch Launch point ["correlation"] []] [] $($input)*) };
}

/// Reports work that ran on a device, from any thread and at any later time. Its category is `Kernel`.
///
/// It needs `device:`, `start:` and `end:`. `stream:` names its track, `correlation:` links it to
/// its [`launch!`](crate::launch), and `clock_domain:` names the clock of its times if that is not the host's.
///
/// The category says what the work is: `Kernel`, `Memcpy`, `Memory` for a memset, or `Communication`. The kernel of a
/// collective takes the options of [`collective!`](crate::collective) too, which join it to those of the other ranks.
///
/// ```
/// let start = std::time::SystemTime::now();
/// let end = start + std::time::Duration::from_micros(40);
/// steptrace::device_work!("winograd", device: "/device:GPU:0", stream: 3, start: start, end: end, correlation: 17);
/// steptrace::device_work!(
///     "AllReduce", category: Communication, device: "/device:GPU:0", start: start, end: end, group: "dp", seq: 12, size: 4
/// );
/// ```
#[macro_export]
macro_rules! device_work {
    ($($input:tt)*) => {
        $crate::__event!(
            @name ["device_work" DeviceWork Kernel complete ["device" "start" "end"] [{$crate::__private::AnyStep}]] []
            $($input)*
        )
    };
}

/// Begins the receiving side of a transfer, which ends when the
/// [`DetachedSpan`](crate::DetachedSpan) drops on any thread. Its category is `Communication`.
///
/// | Option | Meaning |
/// |---|---|
/// | `from: device`, `to: device` | Required |
/// | `bytes: n` | The size. The guard's `bytes` method can give it later |
/// | `id: value` | Tells apart several transfers of one tensor in one step |
/// | `method: name` | In place of `RecvTensor` |
/// | `details: text` | Added to the label |
///
/// It is joined to the [`sent!`](crate::sent) or [`sending!`](crate::sending) with the same run, step, tensor,
/// devices and id.
///
/// ```
/// let transfer = steptrace::transfer!("gradient", from: "/task:1", to: "/task:0");
/// transfer.bytes(4096);
/// ```
#[macro_export]
macro_rules! transfer {
    ($($input:tt)*) => {
        $crate::__event!(@name ["transfer" Transfer Communication begin_detached ["from" "to"] []] [] $($input)*)
    };
}

/// Marks the sending side of a [`transfer!`](crate::transfer), with `from:`, `to:`, `bytes:` and `id:`.
///
/// Call it just before the send, so that nothing seems to arrive before it left.
///
/// ```
/// steptrace::sent!("gradient", from: "/task:1", to: "/task:0", bytes: 4096);
/// ```
#[macro_export]
macro_rules! sent {
    ($($input:tt)*) => { $crate::__event!(@name ["sent" Sent Communication point ["from" "to"] []] [] $($input)*) };
}

/// Does as [`sent!`](crate::sent) for a send that can block, and lasts until the
/// [`DetachedSpan`](crate::DetachedSpan) drops. Use one or the other for a transfer, not both.
///
/// ```
/// let send = steptrace::sending!("gradient", from: "/task:1", to: "/task:0", bytes: 4096);
/// // Write to the socket.
/// send.end();
/// ```
#[macro_export]
macro_rules! sending {
    ($($input:tt)*) => {
        $crate::__event!(@name ["sending" Sending Communication begin_detached ["from" "to"] []] [] $($input)*)
    };
}

/// Begins this rank's part in a collective, which ends when the
/// [`DetachedSpan`](crate::DetachedSpan) drops. Its category is `Communication`.
///
/// | Option | Meaning |
/// |---|---|
/// | `group: name`, `seq: n` | Required. The ranks' parts are joined on them |
/// | `size: n` | How many ranks the group has |
/// | `rank: n` | This rank in the group, if it is not the process's rank |
/// | `bytes: n` | The size of the data |
///
/// ```
/// let _all_reduce = steptrace::collective!("AllReduce", group: "dp", size: 4, seq: 12, bytes: 4096);
/// ```
#[macro_export]
macro_rules! collective {
    ($($input:tt)*) => {
        $crate::__event!(@name ["collective" Collective Communication begin_collective ["group" "seq"] []] [] $($input)*)
    };
}

/// Marks the handing of work to another thread, and returns the [`Flow`](crate::Flow) that the work
/// follows. Its category is `ScheduleClosure`.
///
/// ```
/// let flow = steptrace::schedule!("prefetch");
/// std::thread::spawn(move || {
///     let _run = steptrace::region!("prefetch", category: RunClosure, follows: flow);
/// });
/// ```
#[macro_export]
macro_rules! schedule {
    ($($input:tt)*) => { $crate::__event!(@name ["schedule" Schedule ScheduleClosure schedule [] []] [] $($input)*) };
}

/// Marks a point in time. Its category is `User`.
///
/// ```
/// steptrace::instant!("cache_miss", key = 42);
/// ```
#[macro_export]
macro_rules! instant {
    ($($input:tt)*) => { $crate::__event!(@name ["instant" Instant User point [] []] [] $($input)*) };
}

/// Records a sample of a number. Its category is `User`.
///
/// ```
/// steptrace::counter!("queue_depth", 3);
/// ```
#[macro_export]
macro_rules! counter {
    ($($input:tt)*) => { $crate::__event!(@name ["counter" Counter User point [] []] [value] $($input)*) };
}

/// Whether an event of this `category:` and `level:` would be recorded on this thread now.
///
/// They default to `User` and 1.
///
/// ```
/// if steptrace::enabled!(category: Compute, level: 2) {
///     // Costly preparation goes here.
/// }
/// ```
#[macro_export]
macro_rules! enabled {
    ($($input:tt)*) => { $crate::__enabled!({$crate::Category::User} {1} $($input)*) };
}
