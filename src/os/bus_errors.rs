//! Keeping the host alive when a store to one of the recorder's files raises SIGBUS.
//!
//! Reserving space does not rule that out. Someone can truncate the file, or the disk can fail. And a
//! disk with no block left refuses a store that needs one after all: if `cp` has shared the file's
//! blocks with a copy, or the kernel has read a page back as part of a larger one that covers a hole.
//!
//! The handler then **severs** the mapping from its file: it puts private memory in its place, and the
//! store runs again. Any other SIGBUS goes to the action that the host had.
//!
//! A host can put its own handler on top later, as a data loader's worker does. The next mapping then puts ours on
//! top again. Each time has its own copy of the handler, so a chain that leads back to an earlier one does not loop.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use memmap2::MmapRaw;

use super::Published;
use super::mapping::Sever;

static NEWEST: Published<Entry> = Published::new();
/// For each of the `HANDLERS`, the action that it replaced.
static HOSTS_ACTIONS: [Published<libc::sigaction>; COPIES] = [const { Published::new() }; COPIES];
/// The generation in which a mapping was last severed.
static SEVERED_IN: AtomicU32 = AtomicU32::new(u32::MAX);

const COPIES: usize = 4;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static HANDLERS: [Handler; COPIES] = [on_bus_error::<0>, on_bus_error::<1>, on_bus_error::<2>, on_bus_error::<3>];

/// Where a mapping lies. It changes only while no other thread can touch the mapping.
struct Entry {
    start: AtomicUsize,
    bytes: AtomicUsize,
    sever: Sever,
    previous: Published<Entry>,
}

/// Guards one mapping, until it is dropped.
pub(super) struct BusErrorGuard(&'static Entry);

impl BusErrorGuard {
    pub(super) fn new(sever: Sever) -> Self {
        install();
        let entry: &Entry =
            Box::leak(Box::new(Entry { start: 0.into(), bytes: 0.into(), sever, previous: Published::new() }));
        loop {
            let newest = NEWEST.get();
            entry.previous.set(newest);
            if NEWEST.replace(newest, entry) {
                return Self(entry);
            }
        }
    }

    /// Says where the mapping is now, or that it is about to move.
    pub(super) fn cover(&self, map: Option<&MmapRaw>) {
        map.inspect(|map| self.0.start.store(map.as_ptr().expose_provenance(), Relaxed));
        self.0.bytes.store(map.map_or(0, MmapRaw::len), Relaxed);
    }
}

impl Drop for BusErrorGuard {
    fn drop(&mut self) {
        self.cover(None);
    }
}

/// True once in each process, after its first mapping has been severed.
pub(crate) fn take_news_of_severing() -> bool {
    static REPORTED_IN: AtomicU32 = AtomicU32::new(u32::MAX);
    let now = super::generation();
    SEVERED_IN.load(Relaxed) == now && REPORTED_IN.load(Relaxed) != now && REPORTED_IN.swap(now, Relaxed) != now
}

/// Puts our handler on top, unless it is there.
fn install() {
    // SAFETY: a zeroed action is valid, and the call only fills it.
    let (has_failed, hosts) = unsafe {
        let mut hosts: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut hosts) != 0, hosts)
    };
    let handlers = HANDLERS.map(|handler| handler as libc::sighandler_t);
    // A program that this one executes inherits an ignored signal, and must go on doing so.
    if has_failed || hosts.sa_sigaction == libc::SIG_IGN || handlers.contains(&hosts.sa_sigaction) {
        return;
    }
    let leads_to_hosts = |replaced: &Published<libc::sigaction>| {
        let replaced = replaced.get().or_else(|| replaced.offer(hosts).ok()).or_else(|| replaced.get());
        replaced.is_some_and(|it| (it.sa_sigaction, it.sa_flags) == (hosts.sa_sigaction, hosts.sa_flags))
    };
    let Some(copy) = HOSTS_ACTIONS.iter().position(leads_to_hosts) else { return };
    let mut ours = hosts;
    ours.sa_sigaction = handlers[copy];
    ours.sa_flags = hosts.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO | libc::SA_ONSTACK;
    // SAFETY: the call only reads the action, whose handler is of the kind that its flags say.
    unsafe { libc::sigaction(libc::SIGBUS, &ours, null_mut()) };
}

/// Returns whether the address was in a mapping that is now severed.
fn sever_at(address: usize) -> bool {
    let _host = super::Undisturbed::new();
    let covers = |entry: &&Entry| address.wrapping_sub(entry.start.load(Relaxed)) < entry.bytes.load(Relaxed);
    let Some(entry) = std::iter::successors(NEWEST.get(), |entry| entry.previous.get()).find(covers) else {
        return false;
    };
    let (start, bytes) = match (entry.sever, super::page_bytes()) {
        (Sever::Whole, _) => (entry.start.load(Relaxed), entry.bytes.load(Relaxed)),
        (Sever::Page, page) => (address / page * page, page),
    };
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
    SEVERED_IN.store(super::generation(), Relaxed);
    // SAFETY: the pages are the recorder's own, and are reached only as atomics, which can hold zeros.
    unsafe { libc::mmap(std::ptr::with_exposed_provenance_mut(start), bytes, access, flags, -1, 0) != libc::MAP_FAILED }
}

extern "C" fn on_bus_error<const COPY: usize>(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives the details. A later handler that calls this one may give null.
    let details = unsafe { info.as_ref() };
    let fault = details.filter(|details| (libc::BUS_ADRALN..=libc::BUS_MCEERR_AR).contains(&details.si_code));
    // SAFETY: a fault has an address.
    if fault.is_some_and(|fault| sever_at(unsafe { fault.si_addr() }.addr())) {
        return;
    }
    let (handler, flags) =
        HOSTS_ACTIONS[COPY].get().map_or((libc::SIG_DFL, 0), |hosts| (hosts.sa_sigaction, hosts.sa_flags));
    // SAFETY: the host's flags say which kind of function its handler is.
    unsafe {
        if handler == libc::SIG_DFL || flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match handler {
            // A fault comes again by itself, and then kills.
            libc::SIG_DFL if fault.is_some() => {}
            libc::SIG_DFL => _ = libc::raise(signal),
            _ if flags & libc::SA_SIGINFO == 0 => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
            _ => std::mem::transmute::<usize, Handler>(handler)(signal, info, context),
        }
    }
}
