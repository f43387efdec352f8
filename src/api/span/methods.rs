//! The methods that add to a span, which both kinds of guard have.

use steptrace_format::key;

use super::{DetachedSpan, Span};
use crate::api::flow;
use crate::api::tensor::{Allocation, MemoryUse, Output};
use crate::store::value::{Arg, AsName, AsValue, Flow, Integer, Timestamp};

/// Gives a guard with `is_recording`, `amend` and `amend_in_line` the methods that add to its span.
macro_rules! span_methods {
    ($guard:ty) => {
        impl $guard {
            /// Ends the span now, as dropping the guard does.
            #[inline(always)]
            pub fn end(self) {}

            #[inline(always)]
            fn add<'a, const N: usize>(&self, args: impl FnOnce() -> [Arg<'a>; N]) {
                if self.is_recording() {
                    self.amend(&args());
                }
            }

            /// Adds a field, or gives one a new value.
            #[inline]
            pub fn field(&self, name: impl AsName, value: impl AsValue) {
                self.add(|| [Arg::field(name.name_value(), &value)]);
            }

            /// Adds any attribute, for another language.
            #[doc(hidden)]
            #[inline]
            pub fn attribute(&self, key: u32, value: impl AsValue) {
                self.add(|| [Arg::new(key, &value)]);
            }

            /// Marks the span as failed.
            #[inline]
            pub fn fail(&self, reason: &str) {
                self.add(|| [Arg::new(key::FAILED, reason)]);
            }

            /// Sets the size of a transfer or a collective, once it is known.
            #[inline]
            pub fn bytes(&self, bytes: impl Integer) {
                self.add(|| [Arg::new(key::BYTES, &bytes)]);
            }

            /// Starts a flow at this span, for other work to follow.
            #[inline]
            pub fn flow(&self) -> Flow {
                let flow = if self.is_recording() { flow::start() } else { Flow::default() };
                self.add(|| [Arg::uint(key::FLOW_OUT, flow.id)]);
                flow
            }

            /// Notes that this span waited for `flow`, or was caused by it.
            #[inline]
            pub fn follows(&self, flow: Flow) {
                if flow.id != 0 {
                    self.add(|| [Arg::uint(key::FLOW_IN, flow.id)]);
                }
            }

            /// Gives the time at which the op was ready to run.
            #[inline]
            pub fn scheduled_at(&self, time: impl Timestamp) {
                self.add(|| [Arg::new(key::SCHEDULED, &time)]);
            }

            /// Notes that the op's inputs are prepared and its kernel starts now.
            #[inline]
            pub fn kernel_start(&self) {
                self.add(|| [Arg::now(key::KERNEL_START)]);
            }

            /// Notes that the op's kernel ends now.
            #[inline]
            pub fn kernel_end(&self) {
                self.add(|| [Arg::now(key::KERNEL_END)]);
            }

            /// Adds an input of the op: `n`, `n:1`, or `^n` for a control input.
            #[inline]
            pub fn input(&self, input: impl AsName) {
                self.add(|| [Arg::name(key::INPUT, &input)]);
            }

            /// Adds an output of the op.
            #[inline(always)]
            pub fn output(&self, output: Output<'_>) {
                if self.is_recording() {
                    self.amend_in_line(&output);
                }
            }

            /// Adds the op's use of one allocator.
            #[inline]
            pub fn memory(&self, memory: MemoryUse<'_>) {
                self.add(|| memory.args());
            }

            /// Gives the op's scratch memory, and the memory that it keeps between steps.
            #[inline]
            pub fn memory_stats(&self, temporary_bytes: u64, persistent_bytes: u64) {
                self.add(|| {
                    [
                        Arg::uint(key::TEMPORARY_BYTES, temporary_bytes),
                        Arg::uint(key::PERSISTENT_BYTES, persistent_bytes),
                    ]
                });
            }

            /// Notes that the op allocates `bytes` now. Their release can come after the op ends.
            #[inline]
            pub fn allocate(&self, allocator: impl AsName, bytes: u64) -> Allocation {
                self.allocate_with(&allocator, bytes, || Arg::now(key::ALLOCATED_AT))
            }

            /// Does as [`Self::allocate`], with the caller's own time.
            #[inline]
            pub fn allocate_at(&self, allocator: impl AsName, bytes: u64, time: impl Timestamp) -> Allocation {
                self.allocate_with(&allocator, bytes, || Arg::new(key::ALLOCATED_AT, &time))
            }

            #[inline]
            fn allocate_with<'a>(
                &self,
                allocator: &'a impl AsName,
                bytes: u64,
                time: impl FnOnce() -> Arg<'a>,
            ) -> Allocation {
                let allocation = if self.is_recording() { Allocation::new(bytes) } else { Allocation::default() };
                self.add(|| {
                    let [link, bytes] = allocation.args();
                    [Arg::name(key::ALLOCATION, allocator), link, bytes, time()]
                });
                allocation
            }
        }
    };
}

span_methods!(Span);
span_methods!(DetachedSpan);
