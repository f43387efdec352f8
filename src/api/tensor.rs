//! What an op can say about its outputs and its memory.

use steptrace_format::{Category, EventKind, key};

use crate::runtime::emit;
use crate::runtime::gate::{COMPILED_IN, Gate};
use crate::runtime::route::Route;
use crate::runtime::thread::{self, StepContext};
use crate::store::site::Site;
use crate::store::value::{Arg, Args, AsName, AsValue, Timestamp, Value};

/// An element type, by its number in TensorFlow's `DataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataType(u32);

macro_rules! data_types {
    ($($name:ident = $number:literal,)*) => {
        impl DataType {
            $(#[doc = concat!("TensorFlow's number ", $number, ".")] pub const $name: Self = Self($number);)*

            /// Any other of TensorFlow's types.
            pub const fn from_tensorflow(number: u32) -> Self {
                Self(number)
            }
        }
    };
}

data_types! {
    UNKNOWN = 0, F32 = 1, F64 = 2, I32 = 3, U8 = 4, I16 = 5, I8 = 6, STRING = 7, I64 = 9, BOOL = 10, BF16 = 14,
    U16 = 17, F16 = 19, U32 = 22, U64 = 23,
}

/// One output of an op, for [`Span::output`](crate::Span::output).
///
/// ```
/// use steptrace::{DataType, Output};
///
/// let op = steptrace::activity!("dense", "MatMul");
/// op.output(Output::new(0, DataType::F32, &[64, 10]).bytes(2560));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Output<'a> {
    slot: u32,
    dtype: DataType,
    shape: Value<'a>,
    bytes: Option<u64>,
    allocator: Option<Value<'a>>,
    allocation: Option<(u64, u64)>,
    alias_input: Option<u32>,
}

impl<'a> Output<'a> {
    /// The output in `slot`, whose `shape` is a slice of integers.
    #[inline(always)]
    pub fn new<T>(slot: u32, dtype: DataType, shape: &'a [T]) -> Self
    where
        [T]: AsValue,
    {
        Self { slot, dtype, shape: shape.as_value(), bytes: None, allocator: None, allocation: None, alias_input: None }
    }

    /// The bytes that the op asked for.
    #[inline(always)]
    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// The allocator that gave them.
    #[inline(always)]
    pub fn allocator(self, allocator: &'a (impl AsName + ?Sized)) -> Self {
        Self { allocator: Some(allocator.name_value()), ..self }
    }

    /// The bytes that the allocator gave, and its id for the buffer.
    #[inline(always)]
    pub fn allocation(self, allocated_bytes: u64, id: u64) -> Self {
        Self { allocation: Some((allocated_bytes, id)), ..self }
    }

    /// The input whose buffer this output shares.
    #[inline(always)]
    pub fn alias_input(self, port: u32) -> Self {
        Self { alias_input: Some(port), ..self }
    }
}

impl Args for &Output<'_> {
    const ROOM: usize = 8;

    #[inline(always)]
    fn each<'a>(&'a self, visit: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()> {
        visit(Arg::uint(key::OUTPUT, self.slot.into()))?;
        visit(Arg::uint(key::DTYPE, self.dtype.0.into()))?;
        visit(Arg { key: key::SHAPE, value: self.shape })?;
        if let Some(bytes) = self.bytes {
            visit(Arg::uint(key::REQUESTED_BYTES, bytes))?;
        }
        if let Some(value) = self.allocator {
            visit(Arg { key: key::ALLOCATOR, value })?;
        }
        if let Some((bytes, id)) = self.allocation {
            visit(Arg::uint(key::ALLOCATED_BYTES, bytes))?;
            visit(Arg::uint(key::ALLOCATION_ID, id))?;
        }
        self.alias_input.map_or(Some(()), |port| visit(Arg::uint(key::ALIAS_INPUT, port.into())))
    }
}

/// An op's use of one allocator, in bytes, for [`Span::memory`](crate::Span::memory).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MemoryUse<'a> {
    allocator: Value<'a>,
    total: u64,
    peak: u64,
    live: u64,
    in_use: u64,
}

impl<'a> MemoryUse<'a> {
    /// The op allocated `total` bytes in all.
    #[inline]
    pub fn new(allocator: &'a (impl AsName + ?Sized), total: u64) -> Self {
        Self { allocator: allocator.name_value(), total, peak: 0, live: 0, in_use: 0 }
    }

    /// The most that it held at once.
    #[inline]
    pub fn peak(self, peak: u64) -> Self {
        Self { peak, ..self }
    }

    /// What it still held when it ended.
    #[inline]
    pub fn live(self, live: u64) -> Self {
        Self { live, ..self }
    }

    /// What was in use in the whole allocator then.
    #[inline]
    pub fn allocator_in_use(self, in_use: u64) -> Self {
        Self { in_use, ..self }
    }

    #[inline]
    pub(crate) fn args(&self) -> [Arg<'a>; 5] {
        [
            Arg { key: key::MEMORY, value: self.allocator },
            Arg::uint(key::TOTAL_BYTES, self.total),
            Arg::uint(key::PEAK_BYTES, self.peak),
            Arg::uint(key::LIVE_BYTES, self.live),
            Arg::uint(key::BYTES_IN_USE, self.in_use),
        ]
    }
}

/// Memory that an op allocated. Keep it with the buffer, and release it when that is freed.
///
/// The release is filed under the op that allocated, from any thread and at any later time.
/// The default records nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocation {
    /// 0 if nothing was recorded.
    link: u64,
    bytes: u64,
    step: StepContext,
}

impl Allocation {
    pub(crate) fn new(bytes: u64) -> Self {
        thread::with_state(|state| Self { link: state.unique_id(), bytes, step: state.step() }).unwrap_or_default()
    }

    /// As plain data, for another language.
    #[doc(hidden)]
    pub fn to_words(self) -> [u64; 5] {
        let [id, serial, rest] = self.step.to_words();
        [self.link, self.bytes, id, serial, rest]
    }

    /// Undoes [`Self::to_words`].
    #[doc(hidden)]
    pub fn from_words([link, bytes, step @ ..]: [u64; 5]) -> Self {
        Self { link, bytes, step: StepContext::from_words(step) }
    }

    pub(crate) fn args(&self) -> [Arg<'static>; 2] {
        [Arg::uint(key::ALLOCATION_LINK, self.link), Arg::uint(key::REQUESTED_BYTES, self.bytes)]
    }

    /// Notes that the memory is freed now.
    #[inline]
    pub fn release(self) {
        self.release_at(None::<u64>);
    }

    /// Notes that the memory was freed at the caller's own time.
    #[inline]
    pub fn release_at(self, time: impl Timestamp) {
        if COMPILED_IN && self.link != 0 {
            self.record_release(Arg::new(key::START, &time));
        }
    }

    fn record_release(&self, time: Arg<'_>) {
        static SITE: Site = Site::new(EventKind::Release, Category::Memory, 1, &["release"], &[], &[], None);
        let _step = self.step.enter_for_event();
        let route = Route::new(Gate::load(Category::Memory), Category::Memory, 1);
        if route.is_on() {
            let [link, bytes] = self.args();
            emit::point(&SITE, route, &[link, bytes, time]);
        }
    }
}
