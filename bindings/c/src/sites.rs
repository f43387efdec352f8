//! Registering the caller's sites. Those that are described alike share one lasting copy.

use std::ffi::{c_char, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use steptrace::__private::foreign::{self, Description, LastingSite, Problem};
use steptrace::__private::{Gate, is_wanted, settled};
use steptrace::{Category, EventKind, Name};

use crate::abi::*;
use crate::control::steptrace_gate;
use crate::lasting::{Arena, LastingMap};
use crate::values::{self, c_name, c_string, items};
use crate::{guarded, report};

/// The state of a site that cannot be registered. It is not tried again.
const REFUSED: *mut c_void = ptr::without_provenance_mut(1);

pub(crate) struct Registered {
    pub(crate) site: LastingSite,
    pub(crate) hot_path: HotPath,
}

/// Which hot path a site's events can take. A site with choices has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HotPath {
    /// These three are for spans that stay on their thread: with no values, with only a name, and with any.
    BareSpan,
    NamedSpan,
    Span,
    /// The span is detached straight afterwards.
    DetachedSpan,
    Point,
    None,
}

impl HotPath {
    fn of(site: &LastingSite) -> Self {
        match site.kind() {
            _ if site.choices != [None; 3] => Self::None,
            EventKind::Region | EventKind::Activity | EventKind::Annotation => match site.value_count() {
                0 => Self::BareSpan,
                _ if site.takes_only_a_name() => Self::NamedSpan,
                _ => Self::Span,
            },
            EventKind::Transfer | EventKind::Sending => Self::DetachedSpan,
            EventKind::Instant | EventKind::Counter | EventKind::Sent | EventKind::Launch => Self::Point,
            _ => Self::None,
        }
    }
}

/// What makes a site a node of a graph: its session and its inputs.
type Node = (Option<Name>, Vec<Name>);

/// Its description, its options, its fields, and a hash of its [`Node`].
type Key = (Description, [Option<Name>; 2], Option<u64>);

static SITES: LastingMap<Key, Registered, { 1 << 14 }> = LastingMap::new();

fn split(list: Option<Name>) -> impl Iterator<Item = &'static str> {
    list.into_iter().flat_map(|list| list.as_str().split(',')).map(str::trim).filter(|name| !name.is_empty())
}

unsafe fn state<'a>(site: *mut steptrace_site) -> Option<&'a AtomicPtr<c_void>> {
    // SAFETY: the pointer is to a site, whose state only the library touches, and only atomically.
    (!site.is_null()).then(|| unsafe { AtomicPtr::from_ptr(&raw mut (*site).state) })
}

/// The site, if it has been registered.
#[inline(always)]
pub(crate) unsafe fn known(site: *mut steptrace_site) -> Option<&'static Registered> {
    // Partner: the store in `register`.
    // SAFETY: the crate's contract.
    let state = unsafe { state(site) }?.load(Acquire);
    // SAFETY: any other state points into `SITES`.
    (state.addr() > REFUSED.addr()).then(|| unsafe { &*state.cast() })
}

/// The site, which is registered now if it is new and anything is being recorded.
#[inline]
pub(crate) unsafe fn for_event(site: *mut steptrace_site) -> Option<&'static Registered> {
    #[cold]
    unsafe fn first_use(site: *mut steptrace_site) -> Option<&'static Registered> {
        steptrace_gate.follow();
        // The gate of steps is open whenever any is.
        let is_on = settled(Gate::load(Category::Step), Category::Step).is_open(1);
        // SAFETY: the crate's contract.
        unsafe {
            if is_on && state(site)?.load(Acquire).is_null() {
                register(site, (*site).description, None, ptr::null_mut());
            }
            known(site)
        }
    }
    // SAFETY: the crate's contract.
    unsafe { known(site).or_else(|| first_use(site)) }
}

unsafe fn register(
    site: *mut steptrace_site,
    description: *const steptrace_description,
    node: Option<Node>,
    error: *mut steptrace_error,
) -> bool {
    steptrace_gate.follow();
    // SAFETY: the crate's contract.
    unsafe {
        let Some(state) = state(site) else { return report(error, format_args!("a site is null")) };
        let registered = match description.as_ref() {
            Some(description) => make(description, node, error),
            None => report(error, format_args!("a site has no description")).then_some(None).flatten(),
        };
        // Partner: the load in `known`.
        state.store(registered.map_or(REFUSED, |it| ptr::from_ref(it).cast_mut().cast()), Release);
        registered.is_some()
    }
}

unsafe fn make(
    given: &steptrace_description,
    node: Option<Node>,
    error: *mut steptrace_error,
) -> Option<&'static Registered> {
    // SAFETY: the crate's contract.
    let [name, op_type, device, file] =
        [given.name, given.op_type, given.device, given.file].map(|text| unsafe { c_name(text) });
    let refuse = |problem: std::fmt::Arguments<'_>| {
        let name = name.map_or("", |it| it.as_str());
        // SAFETY: the crate's contract.
        unsafe {
            match file {
                Some(file) => report(error, format_args!("the site {name:?} at {file}:{} {problem}", given.line)),
                None => report(error, format_args!("the site {name:?} {problem}")),
            }
        };
        None
    };
    let Some(&kind) = EventKind::ALL.get(given.kind as usize) else {
        return refuse(format_args!("is of the kind {}, which this library does not know", given.kind));
    };
    let lists = [given.options, given.fields];
    // SAFETY: the crate's contract.
    if lists.iter().any(|&list| unsafe { c_string(list) }.is_some_and(|list| list.len() > foreign::MAX_TEXT_BYTES)) {
        return refuse(format_args!("has over {} bytes of options or of fields", foreign::MAX_TEXT_BYTES));
    }
    // SAFETY: the crate's contract.
    let lists @ [options, fields] = lists.map(|list| unsafe { c_name(list) });
    let (category, level) = match kind {
        EventKind::Step => (Category::Step, 1),
        _ => (values::category(given.category).unwrap_or(foreign::usual_category(kind)), values::level(given.level)),
    };
    let location = file.map(|file| (file, given.line));
    let description = Description { kind, category, level, name, op_type, device, location };
    let node_hash = node.as_ref().map(|node| BuildHasherDefault::<DefaultHasher>::new().hash_one(node));
    let made = SITES.get_or_make((description, lists, node_hash), || {
        let is_newer = given.abi_version > STEPTRACE_ABI_VERSION;
        let site = LastingSite::new::<Arena>(description, split(options), split(fields), is_newer)?;
        node.inspect(|(session, inputs)| site.register_as_node(*session, inputs));
        Ok(Registered { hot_path: HotPath::of(&site), site })
    });
    match made {
        Ok(registered) => Some(registered),
        Err(Problem::TooManyValues) => refuse(format_args!("has over {STEPTRACE_MAX_VALUES} options and fields")),
        Err(Problem::IsRelease) => refuse(format_args!("is of a kind that has no sites; call steptrace_release")),
        Err(problem) => refuse(format_args!("is of the kind {kind}, which {problem}")),
    }
}

/// Registers a site now, with a copy of `description`. It starts no recording. Threads may race here, and so may a
/// signal handler.
///
/// Returns false if the site has an option that its kind does not take, or lacks one. Such a site records nothing.
/// Sites that are described alike share their memory, so making one again costs none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_register(
    site: *mut steptrace_site,
    description: *const steptrace_description,
    error: *mut steptrace_error,
) -> bool {
    // SAFETY: the crate's contract.
    guarded(|| unsafe { register(site, description, None, error) })
}

/// Registers the site of an activity or an annotation as a node of a graph, which is then in the recording.
///
/// `session` can be null. Each input is `n`, `n:1`, or `^n` for a control input. This call allocates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_register_op(
    site: *mut steptrace_site,
    description: *const steptrace_description,
    session: *const c_char,
    inputs: *const *const c_char,
    input_count: usize,
    error: *mut steptrace_error,
) -> bool {
    // SAFETY: the crate's contract.
    let register = || unsafe {
        let inputs = items(inputs, input_count, 1 << 16).unwrap_or_default();
        register(
            site,
            description,
            Some((c_name(session), inputs.iter().filter_map(|&input| c_name(input)).collect())),
            error,
        )
    };
    guarded(|| foreign::undisturbed(register))
}

/// Whether an event of this site would be recorded on this thread now. Begin a step whatever this says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_site_is_enabled(site: *mut steptrace_site) -> bool {
    // SAFETY: the crate's contract.
    guarded(|| unsafe { for_event(site) }.map(|it| it.site.declared()).is_some_and(|it| is_on(it.category, it.level)))
}

pub(crate) fn is_on(category: Category, level: u8) -> bool {
    let gate = Gate::load(category);
    gate.is_open(level) && is_wanted(gate, category, level)
}
