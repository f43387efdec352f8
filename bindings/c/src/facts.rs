//! Adding to a span that is open.

use steptrace::__private::{foreign, key};
use steptrace::{Allocation, AsName, DataType, MemoryUse, Output, Value};

use crate::abi::*;
use crate::guarded;
use crate::spans::with_guard;
use crate::values::{self, AnyName, Scratch, flow_for_caller, items, unsigned};

/// Adds a field to a span, or gives one a new value. `name` is text or an interned name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_field(span: steptrace_span, name: steptrace_value, value: steptrace_value) {
    guarded(|| {
        let scratch = Scratch::new();
        // SAFETY: the crate's contract.
        let (name, value) =
            unsafe { (scratch.name(&name), (value.tag != STEPTRACE_VALUE_FLOW).then(|| scratch.value(&value))) };
        if let Some(name) = name {
            with_guard!(span, |guard| guard.field(name, value));
        }
    });
}

/// Gives a span a `STEPTRACE_FACT_`. An unknown fact, or a value of another type than it takes, is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_set(span: steptrace_span, fact: u32, value: steptrace_value) {
    guarded(|| {
        let scratch = Scratch::new();
        // SAFETY: the crate's contract.
        let (name, number, flow) = unsafe { (scratch.name(&value), unsigned(&value), values::flow(&value)) };
        let (mark, number) = (Some(Value::from(true)), number.map(Value::from));
        let time = || if value.tag == STEPTRACE_VALUE_NONE { Some(foreign::now()) } else { number };
        let (key, value) = match fact {
            STEPTRACE_FACT_FAILED => {
                return with_guard!(span, |guard| guard.fail(name.as_ref().map_or("", AnyName::as_name)));
            }
            STEPTRACE_FACT_FOLLOWS => return with_guard!(span, |guard| guard.follows(flow.unwrap_or_default())),
            STEPTRACE_FACT_PANICKED => (key::PANICKED, mark),
            STEPTRACE_FACT_CLEANUP => (key::CLEANUP, mark),
            STEPTRACE_FACT_CANCELLED => (key::CANCELLED, mark),
            STEPTRACE_FACT_DISCARDED => (key::DISCARDED, mark),
            STEPTRACE_FACT_BYTES => (key::BYTES, number),
            STEPTRACE_FACT_BUSY => (key::BUSY, number),
            STEPTRACE_FACT_SCHEDULED => (key::SCHEDULED, time()),
            STEPTRACE_FACT_KERNEL_START => (key::KERNEL_START, time()),
            STEPTRACE_FACT_KERNEL_END => (key::KERNEL_END, time()),
            STEPTRACE_FACT_INPUT => (key::INPUT, name.as_ref().map(AnyName::name_value)),
            _ => return,
        };
        if let Some(value) = value {
            with_guard!(span, |guard| guard.attribute(key, value));
        }
    });
}

/// Starts a flow at a span, for other work to follow.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_flow_from(span: steptrace_span) -> steptrace_flow {
    flow_for_caller(guarded(|| with_guard!(span, |guard| guard.flow())))
}

/// Adds an output of an op.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_add_output(span: steptrace_span, output: *const steptrace_output) {
    // SAFETY: the crate's contract.
    guarded(|| unsafe {
        let (Some(given), scratch) = (output.as_ref(), Scratch::new()) else { return };
        let shape = items(given.shape, given.dimensions, foreign::MAX_TEXT_BYTES).unwrap_or_default();
        let (output, allocator) =
            (Output::new(given.slot, DataType::from_tensorflow(given.dtype), shape), scratch.name(&given.allocator));
        let output = unsigned(&given.bytes).map_or(output, |bytes| output.bytes(bytes));
        let output = allocator.as_ref().map_or(output, |allocator| output.allocator(allocator));
        let output =
            unsigned(&given.allocated_bytes).map_or(output, |bytes| output.allocation(bytes, given.allocation_id));
        let alias_input = unsigned(&given.alias_input).and_then(|port| port.try_into().ok());
        let output = alias_input.map_or(output, |port| output.alias_input(port));
        with_guard!(span, |guard| guard.output(output));
    });
}

/// Adds an op's use of one allocator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_add_memory(span: steptrace_span, memory: *const steptrace_memory_use) {
    // SAFETY: the crate's contract.
    guarded(|| unsafe {
        let (Some(given), scratch) = (memory.as_ref(), Scratch::new()) else { return };
        let allocator = scratch.name(&given.allocator).unwrap_or(AnyName::Text(""));
        let memory = MemoryUse::new(&allocator, given.total).peak(given.peak).live(given.live);
        with_guard!(span, |guard| guard.memory(memory.allocator_in_use(given.allocator_in_use)));
    });
}

/// Gives an op's scratch memory, and the memory that it keeps between steps.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_memory_stats(span: steptrace_span, temporary_bytes: u64, persistent_bytes: u64) {
    guarded(|| with_guard!(span, |guard| guard.memory_stats(temporary_bytes, persistent_bytes)));
}

/// Notes that an op allocates `bytes`: at `unix_ns`, or now if that is 0. Their release can come after the op ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_allocate(
    span: steptrace_span,
    allocator: steptrace_value,
    bytes: u64,
    unix_ns: u64,
) -> steptrace_allocation {
    let allocation = guarded(|| {
        let scratch = Scratch::new();
        // SAFETY: the crate's contract.
        let allocator = unsafe { scratch.name(&allocator) }.unwrap_or(AnyName::Text(""));
        with_guard!(span, |guard| match unix_ns {
            0 => guard.allocate(allocator, bytes),
            _ => guard.allocate_at(allocator, bytes, unix_ns),
        })
    });
    steptrace_allocation { opaque: allocation.to_words() }
}

/// Notes that memory is freed, from any thread: at `unix_ns`, or now if that is 0.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_release(allocation: steptrace_allocation, unix_ns: u64) {
    guarded(|| Allocation::from_words(allocation.opaque).release_at(Some(unix_ns).filter(|&ns| ns != 0)));
}
