//! Which options each kind of event takes, and of which types. The macros check them at compile time, and a call site
//! made at run time when it is registered.
//!
//! An option's **class** is the set of values that it takes.

use steptrace_format::{EventKind, MAX_LEVEL, key};

use crate::os::clock;
use crate::store::value::{Arg, Args, AsName, AsValue, Datum, Flow, Integer, Timestamp, Value};

/// The most fields in one macro call.
pub const MAX_FIELDS: usize = 16;

/// The class of names.
pub const NAME: u8 = 0;
pub(crate) const INTEGER: u8 = 1;
pub(crate) const TIME: u8 = 2;
pub(crate) const FLOW: u8 = 3;
/// The class of fields.
pub const ANY: u8 = 4;
/// The class of what is not among an event's attributes: a step's session is in its context.
pub(crate) const NOTHING: u8 = 5;
/// The class of an event's own name, at a site made at run time. A reader would take an event without one for damaged.
pub(crate) const OWN_NAME: u8 = 6;

const fn same(left: &str, right: &str) -> bool {
    let (left, right) = (left.as_bytes(), right.as_bytes());
    let mut at = 0;
    while at < left.len() && at < right.len() && left[at] == right[at] {
        at += 1;
    }
    at == left.len() && at == right.len()
}

/// Whether `names` holds `name`.
pub const fn contains(names: &[&str], name: &str) -> bool {
    match names {
        [] => false,
        [first, rest @ ..] => same(first, name) || contains(rest, name),
    }
}

/// The options that only this kind of event takes.
const fn own_options(kind: EventKind) -> &'static [&'static str] {
    match kind {
        EventKind::Activity | EventKind::Annotation => {
            &["device", "label", "scheduled", "kernel_start", "kernel_end", "expensive", "after"]
        }
        EventKind::Transfer => &["from", "to", "bytes", "method", "details", "id"],
        EventKind::Sent | EventKind::Sending => &["from", "to", "bytes", "id"],
        EventKind::Collective => &["group", "size", "rank", "seq", "bytes"],
        EventKind::DeviceWork => &["device", "stream", "correlation", "clock_domain"],
        EventKind::Launch => &["correlation"],
        EventKind::Step => &["session", "trace"],
        _ => &[],
    }
}

/// Options that a kind takes for one of its uses: a collective's kernel, or where a launch or a wait goes. Their names
/// stay free for fields.
const fn special_options(kind: EventKind) -> &'static [&'static str] {
    match kind {
        EventKind::DeviceWork => own_options(EventKind::Collective),
        EventKind::Region | EventKind::Launch => &["device", "stream"],
        _ => &[],
    }
}

/// The positional arguments and the options that an event of this kind cannot do without.
pub(crate) const fn needed_values(kind: EventKind) -> &'static [&'static str] {
    match kind {
        EventKind::Step | EventKind::Release => &[],
        EventKind::Activity | EventKind::Annotation => &["name", "op_type"],
        EventKind::Counter => &["name", "value"],
        EventKind::Transfer | EventKind::Sent | EventKind::Sending => &["name", "from", "to"],
        EventKind::Collective => &["name", "group", "seq"],
        EventKind::DeviceWork => &["name", "device", "start", "end"],
        EventKind::Launch => &["name", "correlation"],
        _ => &["name"],
    }
}

/// Whether `name` is an argument that is recorded as a value. The others choose whether and when to record.
pub(crate) const fn takes_value(kind: EventKind, name: &str) -> bool {
    let is_a_choice = contains(&["category", "level", "expensive", "trace", "step", "after"], name);
    same(name, "name") || contains(needed_values(kind), name) || takes(kind, name) && !is_a_choice
}

/// Whether this kind of event takes the option `name`.
pub const fn takes(kind: EventKind, name: &str) -> bool {
    let is_step = matches!(kind, EventKind::Step);
    contains(own_options(kind), name)
        || contains(special_options(kind), name)
        || contains(&["start", "follows"], name)
        || (kind.is_span() && same(name, "end"))
        || (!is_step && contains(&["category", "level", "step"], name))
        || (matches!(kind, EventKind::Region) && same(name, "after"))
}

/// Whether a field of this name is more likely a misspelt option.
pub const fn is_reserved(kind: EventKind, name: &str) -> bool {
    contains(own_options(kind), name) || (takes(kind, name) && contains(&["category", "level"], name))
}

/// The key of the option `name`, or 0.
pub const fn option_key(name: &str) -> u32 {
    let mut key = key::SITE_FIELD;
    while key > 0 {
        key -= 1;
        if matches!(key::name(key), Some(known) if same(known, name)) {
            break;
        }
    }
    key
}

/// Selects the [`OptionValue`] of the option `name`.
pub const fn option_class(name: &str) -> u8 {
    match option_key(name) {
        key::NAME | key::OP_TYPE | key::DEVICE | key::FROM | key::TO | key::METHOD | key::GROUP | key::CLOCK_DOMAIN => {
            NAME
        }
        key::BYTES | key::SIZE | key::RANK | key::SEQ | key::CORRELATION => INTEGER,
        key::START | key::END | key::SCHEDULED | key::KERNEL_START | key::KERNEL_END => TIME,
        key::FLOW_IN => FLOW,
        key::SESSION => NOTHING,
        _ => ANY,
    }
}

/// Does at run time what [`OptionValue`] does at compile time. A value of another class is absent.
#[inline(always)]
pub(crate) fn in_class(class: u8, value: Value<'_>) -> Value<'_> {
    if class == ANY {
        return if matches!(value.0, Datum::Flow(_)) { Value::NONE } else { value };
    }
    match (class, value.0) {
        (FLOW, Datum::Flow(_))
        | (NAME | OWN_NAME, Datum::Name(_) | Datum::Interned(_))
        | (INTEGER | TIME, Datum::Uint(_) | Datum::Int(_)) => value,
        (NAME | OWN_NAME, Datum::Text(text)) => Value(Datum::Interned(text)),
        (OWN_NAME, _) => Value(Datum::Interned("(unnamed)")),
        _ => Value::NONE,
    }
}

/// A value that an option of this class accepts.
pub trait OptionValue<const CLASS: u8> {
    /// The value to record.
    fn option_value(&self) -> Value<'_>;
}

impl<T: AsName + ?Sized> OptionValue<NAME> for T {
    #[inline(always)]
    fn option_value(&self) -> Value<'_> {
        self.name_value()
    }
}

macro_rules! plain_classes {
    ($($class:ident: $bound:ident),*) => {$(
        impl<T: $bound + ?Sized> OptionValue<$class> for T {
            #[inline(always)]
            fn option_value(&self) -> Value<'_> {
                self.as_value()
            }
        }
    )*};
}

plain_classes!(INTEGER: Integer, TIME: Timestamp, ANY: AsValue);

impl OptionValue<FLOW> for Flow {
    #[inline(always)]
    fn option_value(&self) -> Value<'_> {
        self.into()
    }
}

/// An attribute whose key and class are part of its type.
#[derive(Debug)]
pub struct Keyed<'a, const KEY: u32, const CLASS: u8, T: OptionValue<CLASS> + ?Sized>(&'a T);

impl<'a, const KEY: u32, const CLASS: u8, T: OptionValue<CLASS> + ?Sized> Keyed<'a, KEY, CLASS, T> {
    /// Borrows the value.
    #[inline(always)]
    pub fn new(value: &'a T) -> Self {
        if CLASS == FLOW {
            // The event must not be timed before its cause.
            clock::fence();
        }
        Self(value)
    }
}

impl<const KEY: u32, const CLASS: u8, T: OptionValue<CLASS> + ?Sized> Args for Keyed<'_, KEY, CLASS, T> {
    const ROOM: usize = 1;

    #[inline(always)]
    fn each<'a>(&'a self, visit: &mut impl FnMut(Arg<'a>) -> Option<()>) -> Option<()> {
        visit(Arg { key: KEY, value: self.0.option_value() })
    }
}

/// The value of the `session:` option.
#[inline(always)]
pub fn session<T: AsName + ?Sized>(name: &T) -> Option<Value<'_>> {
    Some(name.name_value())
}

/// Brings a level that was chosen at run time into range.
#[inline(always)]
pub fn level(level: u8) -> u8 {
    level.clamp(1, MAX_LEVEL)
}

/// The level of an op that is expensive, or not.
#[inline(always)]
pub const fn level_of_op(expensive: bool) -> u8 {
    if expensive { 1 } else { 2 }
}
