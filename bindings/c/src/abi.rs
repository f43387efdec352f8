//! The types and constants of the C ABI. The header is made from these comments, so they speak to C programmers.
//!
//! This file depends on nothing, so a Rust program that loads the library can include it. Nothing here may change:
//! constants can be added, and fields at the end of a struct that has a version or that the library fills.

#![allow(non_camel_case_types, dead_code, reason = "it is written for C")]

use std::ffi::{c_char, c_void};

/// Grows when the ABI gains something. A program runs on the library that it was built for, and on every later one.
pub const STEPTRACE_ABI_VERSION: u32 = 1;

/// A span of any work.
pub const STEPTRACE_KIND_REGION: u32 = 0;
/// One execution of an op. It needs an op type.
pub const STEPTRACE_KIND_ACTIVITY: u32 = 1;
/// An activity that also tags the device work launched in it.
pub const STEPTRACE_KIND_ANNOTATION: u32 = 2;
/// A step, for `steptrace_begin_step`.
pub const STEPTRACE_KIND_STEP: u32 = 3;
/// The receiving side of a transfer. It needs the options `from` and `to`.
pub const STEPTRACE_KIND_TRANSFER: u32 = 4;
/// This rank's part in a collective. It needs the options `group` and `seq`.
pub const STEPTRACE_KIND_COLLECTIVE: u32 = 5;
/// Work that ran on a device. It needs a device, and the options `start` and `end`.
pub const STEPTRACE_KIND_DEVICE_WORK: u32 = 6;
/// A point in time.
pub const STEPTRACE_KIND_INSTANT: u32 = 7;
/// A sample. It needs the option `value`.
pub const STEPTRACE_KIND_COUNTER: u32 = 8;
/// The sending side of a transfer. It needs the options `from` and `to`.
pub const STEPTRACE_KIND_SENT: u32 = 9;
/// The handing of work to another thread. Recording it gives a flow.
pub const STEPTRACE_KIND_SCHEDULE: u32 = 10;
/// The launch of device work. It needs the option `correlation`.
pub const STEPTRACE_KIND_LAUNCH: u32 = 11;
/// What `steptrace_release` records. It has no sites.
pub const STEPTRACE_KIND_RELEASE: u32 = 12;
/// The sending side of a transfer, for as long as the send blocks. It needs the options `from` and `to`.
pub const STEPTRACE_KIND_SENDING: u32 = 13;

/// The usual category of the site's kind.
pub const STEPTRACE_CATEGORY_DEFAULT: u32 = 0;
/// An op's execution.
pub const STEPTRACE_CATEGORY_COMPUTE: u32 = 1;
/// A part of an op.
pub const STEPTRACE_CATEGORY_INNER: u32 = 2;
/// Handing a closure to a thread pool.
pub const STEPTRACE_CATEGORY_SCHEDULE_CLOSURE: u32 = 3;
/// Running a closure that was scheduled.
pub const STEPTRACE_CATEGORY_RUN_CLOSURE: u32 = 4;
/// Transfers and collectives.
pub const STEPTRACE_CATEGORY_COMMUNICATION: u32 = 5;
/// Copies within a host, or to and from a device.
pub const STEPTRACE_CATEGORY_MEMCPY: u32 = 6;
/// Allocating and releasing memory.
pub const STEPTRACE_CATEGORY_MEMORY: u32 = 7;
/// Loading input, or waiting for it.
pub const STEPTRACE_CATEGORY_INPUT: u32 = 8;
/// Blocking on something else.
pub const STEPTRACE_CATEGORY_WAIT: u32 = 9;
/// Launching work on a device.
pub const STEPTRACE_CATEGORY_LAUNCH: u32 = 10;
/// Work that ran on a device.
pub const STEPTRACE_CATEGORY_KERNEL: u32 = 11;
/// The forward pass.
pub const STEPTRACE_CATEGORY_FORWARD: u32 = 12;
/// The backward pass.
pub const STEPTRACE_CATEGORY_BACKWARD: u32 = 13;
/// The optimizer's update.
pub const STEPTRACE_CATEGORY_OPTIMIZATION: u32 = 14;
/// Steps themselves.
pub const STEPTRACE_CATEGORY_STEP: u32 = 15;
/// Anything else. A category that the library does not know counts as this.
pub const STEPTRACE_CATEGORY_USER: u32 = 16;

/// The finest level. The coarsest is 1.
pub const STEPTRACE_MAX_LEVEL: u32 = 4;
/// For `steptrace_begin_step`: the step has no level of its own, and sampling decides.
pub const STEPTRACE_SAMPLED: i32 = -1;
/// The most options and fields of one site, together.
pub const STEPTRACE_MAX_VALUES: usize = 32;
/// The length of `steptrace_gate`.
pub const STEPTRACE_GATE_WORDS: usize = 32;
/// A word of `steptrace_gate`, shifted right by this, is the highest level that anyone wants.
pub const STEPTRACE_GATE_SHIFT: u32 = 29;

/// Records nothing. So does a value of a type that the library does not know, or with a null pointer and a size.
pub const STEPTRACE_VALUE_NONE: u32 = 0;
/// In `data.u64`. Times are in Unix nanoseconds.
pub const STEPTRACE_VALUE_UINT: u32 = 1;
/// In `data.i64`.
pub const STEPTRACE_VALUE_INT: u32 = 2;
/// In `data.f64`.
pub const STEPTRACE_VALUE_FLOAT: u32 = 3;
/// True unless `data.u64` is 0.
pub const STEPTRACE_VALUE_BOOL: u32 = 4;
/// In `data.text`.
pub const STEPTRACE_VALUE_TEXT: u32 = 5;
/// In `data.name`, from `steptrace_intern`.
pub const STEPTRACE_VALUE_NAME: u32 = 6;
/// `int64_t` items, in `data.list`.
pub const STEPTRACE_VALUE_INTS: u32 = 7;
/// `uint64_t` items, in `data.list`.
pub const STEPTRACE_VALUE_UINTS: u32 = 8;
/// In `data.flow`, for `follows`.
pub const STEPTRACE_VALUE_FLOW: u32 = 9;
/// In `data.context`, for the option `step`.
pub const STEPTRACE_VALUE_CONTEXT: u32 = 10;

/// The span failed. The value is the reason, as text.
pub const STEPTRACE_FACT_FAILED: u32 = 1;
/// An exception is unwinding through the span, which counts as failed. It takes no value.
pub const STEPTRACE_FACT_PANICKED: u32 = 2;
/// The span began while an exception was unwinding, in a destructor. It takes no value.
pub const STEPTRACE_FACT_CLEANUP: u32 = 3;
/// The work was abandoned before it finished. It takes no value.
pub const STEPTRACE_FACT_CANCELLED: u32 = 4;
/// The step turned out to be none. It is not counted, and its events are in no step. It takes no value.
pub const STEPTRACE_FACT_DISCARDED: u32 = 5;
/// The size of a transfer or a collective.
pub const STEPTRACE_FACT_BYTES: u32 = 6;
/// A flow that the span waited for, or was caused by.
pub const STEPTRACE_FACT_FOLLOWS: u32 = 7;
/// The nanoseconds of the span that were spent running, for a coroutine.
pub const STEPTRACE_FACT_BUSY: u32 = 8;
/// When the op was ready to run. With no value, now.
pub const STEPTRACE_FACT_SCHEDULED: u32 = 9;
/// When the op's kernel started. With no value, now.
pub const STEPTRACE_FACT_KERNEL_START: u32 = 10;
/// When the op's kernel ended. With no value, now.
pub const STEPTRACE_FACT_KERNEL_END: u32 = 11;
/// One more input of the op: `n`, `n:1`, or `^n` for a control input.
pub const STEPTRACE_FACT_INPUT: u32 = 12;

/// Element types have their numbers in TensorFlow's `DataType`. Its other numbers work too.
pub const STEPTRACE_DTYPE_UNKNOWN: u32 = 0;
pub const STEPTRACE_DTYPE_F32: u32 = 1;
pub const STEPTRACE_DTYPE_F64: u32 = 2;
pub const STEPTRACE_DTYPE_I32: u32 = 3;
pub const STEPTRACE_DTYPE_U8: u32 = 4;
pub const STEPTRACE_DTYPE_I16: u32 = 5;
pub const STEPTRACE_DTYPE_I8: u32 = 6;
pub const STEPTRACE_DTYPE_STRING: u32 = 7;
pub const STEPTRACE_DTYPE_I64: u32 = 9;
pub const STEPTRACE_DTYPE_BOOL: u32 = 10;
pub const STEPTRACE_DTYPE_BF16: u32 = 14;
pub const STEPTRACE_DTYPE_U16: u32 = 17;
pub const STEPTRACE_DTYPE_F16: u32 = 19;
pub const STEPTRACE_DTYPE_U32: u32 = 22;
pub const STEPTRACE_DTYPE_U64: u32 = 23;

/// Text in UTF-8, which needs no final NUL. Other bytes are recorded as U+FFFD.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct steptrace_text {
    pub data: *const c_char,
    pub size: usize,
}

/// Integers of 64 bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct steptrace_list {
    pub items: *const c_void,
    pub count: usize,
}

/// A name that has been interned. It lasts as long as the process.
pub struct steptrace_name {
    _opaque: (),
}

/// The moment at which work was handed on. All zeros links nothing.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct steptrace_flow {
    pub opaque: [u64; 2],
}

/// Puts other threads, or later work, in a step. Copy it freely. All zeros is no step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct steptrace_context {
    pub opaque: [u64; 3],
}

/// The content of a value.
#[derive(Clone, Copy)]
#[repr(C)]
pub union steptrace_data {
    pub u64: u64,
    pub i64: i64,
    pub f64: f64,
    pub text: steptrace_text,
    pub name: *const steptrace_name,
    pub list: steptrace_list,
    pub flow: steptrace_flow,
    pub context: *const steptrace_context,
}

/// The value of a field or an option. What it points to need only last until the call returns. All zeros is no value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct steptrace_value {
    /// A `STEPTRACE_VALUE_` constant.
    pub tag: u32,
    pub data: steptrace_data,
}

/// What all the events of one site have in common. Any text can be null.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct steptrace_description {
    /// `STEPTRACE_ABI_VERSION`.
    pub abi_version: u32,
    /// A `STEPTRACE_KIND_` constant.
    pub kind: u32,
    /// A `STEPTRACE_CATEGORY_` constant.
    pub category: u32,
    /// From 1 to 4. 0 means 1.
    pub level: u32,
    /// Without it, the site needs the option `name`, unless it is a step's.
    pub name: *const c_char,
    /// Without it, an activity or an annotation needs the option `op_type`.
    pub op_type: *const c_char,
    /// In place of the thread's device.
    pub device: *const c_char,
    /// The options whose values each event gives first, with commas between: `"name, from, to, bytes"`.
    /// They are those of the kind's macro in Rust, also `category`, `level` and `step`.
    pub options: *const c_char,
    /// The names of the fields whose values follow, with commas between: `"rows, layout"`.
    pub fields: *const c_char,
    pub file: *const c_char,
    pub line: u32,
}

/// A place that records events. It needs no cleaning up, and stays valid if recording starts later or the process forks.
///
/// `{&description, NULL}` is registered by its first event. `{NULL, NULL}` waits for `steptrace_register`.
#[derive(Debug)]
#[repr(C)]
pub struct steptrace_site {
    /// It is not read once the site is registered.
    pub description: *const steptrace_description,
    /// The library's own.
    pub state: *mut c_void,
}

/// A span or a step that has begun. Copy it freely. Once it has ended, every call ignores it.
///
/// Until it is detached it belongs to the thread that began it, and calls from any other are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct steptrace_span {
    /// 0 if nothing began, so that there is nothing to add to or to end.
    pub id: u64,
    pub owner: u64,
}

/// A thread's stay in a step, for `steptrace_leave`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct steptrace_stay {
    /// 0 if nothing was entered.
    pub id: u64,
    pub owner: u64,
}

/// One output of an op. Leave out a value by making it zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct steptrace_output {
    pub slot: u32,
    /// A `STEPTRACE_DTYPE_` constant.
    pub dtype: u32,
    pub shape: *const i64,
    pub dimensions: usize,
    /// The bytes that the op asked for.
    pub bytes: steptrace_value,
    /// The name of the allocator that gave them.
    pub allocator: steptrace_value,
    /// The bytes that the allocator gave.
    pub allocated_bytes: steptrace_value,
    /// The allocator's id for the buffer. It is recorded with `allocated_bytes`.
    pub allocation_id: u64,
    /// The input whose buffer this output shares.
    pub alias_input: steptrace_value,
}

/// An op's use of one allocator, in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct steptrace_memory_use {
    pub allocator: steptrace_value,
    /// All that the op allocated.
    pub total: u64,
    /// The most that it held at once.
    pub peak: u64,
    /// What it still held when it ended.
    pub live: u64,
    /// What was in use in the whole allocator then.
    pub allocator_in_use: u64,
}

/// Memory that an op allocated. Keep it with the buffer, for `steptrace_release`. All zeros records nothing.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct steptrace_allocation {
    pub opaque: [u64; 5],
}

/// Why a call failed. A call that is given null in its place writes the message to stderr.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct steptrace_error {
    /// It ends in a NUL.
    pub message: [c_char; 512],
}

/// A setting for `steptrace_start`, such as `{"buffer", "8MiB"}`. The value is spelled as in the environment.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct steptrace_setting {
    /// `filter`, `dir`, `buffer`, `budget`, `when_full`, `clock`, `sample`, `slow_step`, `captures`, `capture_budget`,
    /// `keep`, `run`, `rank`, `ranks` or `host`.
    pub name: *const c_char,
    pub value: *const c_char,
}

/// An option, a fact or a field, as a collector sees it. Names come as text, and flows and times as integers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct steptrace_attribute {
    pub name: steptrace_text,
    pub value: steptrace_value,
    pub is_field: bool,
}

/// What a collector is given. It lasts until the callback returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct steptrace_event {
    /// Pairs the callbacks of one span. It is unique in the process.
    pub span_id: u64,
    pub attributes: *const steptrace_attribute,
    pub attribute_count: usize,
    /// From here on, all is zero in `amend` and `end`.
    pub kind: u32,
    pub category: u32,
    pub level: u32,
    pub is_in_step: bool,
    pub step_id: u64,
    pub name: steptrace_text,
    pub op_type: steptrace_text,
}

/// It runs on the thread that records, so on many at once, and must return: no exception, and no `longjmp`.
pub type steptrace_callback = Option<unsafe extern "C" fn(user: *mut c_void, event: *const steptrace_event)>;

/// Gets events as they happen. Any function can be null.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct steptrace_collector {
    /// `STEPTRACE_ABI_VERSION`.
    pub abi_version: u32,
    pub user: *mut c_void,
    pub begin: steptrace_callback,
    /// A span gets more fields or facts.
    pub amend: steptrace_callback,
    pub end: steptrace_callback,
    /// An event without duration.
    pub point: steptrace_callback,
    /// The last call, some time after the collector is removed. Only then may `user` be freed or its code unloaded.
    pub dispose: Option<unsafe extern "C" fn(user: *mut c_void)>,
}
