//! The recording path: from a macro that has passed the gate to the thread's ring.
//!
//! Each operation first tries the one common case inline: the file's ring alone, with room in its
//! block. All else goes through a general function.
//!
//! A guard holds its span as a **token**: one word, which is 0 if nothing was recorded.

use std::sync::atomic::AtomicU64;
use std::thread::panicking;

use steptrace_format::key;
use steptrace_format::layout::SpanRef;
use steptrace_format::record::{MAX_BODY_WORDS, kind};
use steptrace_format::shortage::Shortage;
use steptrace_format::writer::Need;

use crate::os::clock;
use crate::runtime::collector::{self, Recipients, SpanId};
use crate::runtime::gate::{self, sink};
use crate::runtime::route::Route;
use crate::runtime::thread::{self, DESTINATIONS, IN_FILES, IN_MEMORY, SharedSpan, State};
use crate::runtime::{lifecycle, process, registry};
use crate::store::recording::RingWriter;
use crate::store::site::Site;
use crate::store::value::{Arg, Args, encode, encode_to_fit};

/// Set in the token of a span that is in the thread's table of shared spans. The rest is its key there.
const SHARED: u64 = 1 << 63;
/// Set in the token of a span that a destructor began during a panic, which is thus not what ends it.
const CLEANUP: u64 = 1 << 62;

/// Runs `work` on the thread's ring in the files, if the event is for that alone and its site is known.
#[inline(always)]
fn on_hot_path<R>(site: &Site, route: Route, work: impl FnOnce(&mut RingWriter, u32) -> Option<R>) -> Option<R> {
    let id = site.known_id().filter(|_| route.sinks() == sink::FILES)?;
    thread::with_state(
        #[inline(always)]
        |state| work(state.rings[IN_FILES].hot_writer()?, id),
    )?
}

/// Does as [`event`], if the hot path is enough. `fill` writes the attributes, and counts their words.
#[inline(always)]
pub(crate) fn try_event<const KIND: u8>(
    site: &Site,
    route: Route,
    fill: impl FnOnce(&[AtomicU64]) -> Option<usize>,
) -> Option<u64> {
    on_hot_path(
        site,
        route,
        #[inline(always)]
        |writer, id| writer.try_event(KIND, id, clock::counter_now(), fill),
    )
}

/// The same for [`begin_after`]. With `CHECKED`, `previous` can be any token of this thread.
#[inline(always)]
pub(crate) fn try_switch<const CHECKED: bool>(
    site: &Site,
    route: Route,
    previous: u64,
    fill: impl FnOnce(&[AtomicU64]) -> Option<usize>,
) -> Option<u64> {
    on_hot_path(
        site,
        route,
        #[inline(always)]
        |writer, id| {
            let is_open = !CHECKED || writer.is_open_in_block(previous);
            if is_open { writer.try_switch(previous, id, clock::counter_now(), fill) } else { None }
        },
    )
}

/// Records a begin or a point, and returns its token.
#[inline(never)]
fn event<const KIND: u8>(site: &Site, route: Route, args: impl Args) -> u64 {
    #[cold]
    #[inline(never)]
    fn general<const KIND: u8>(site: &Site, route: Route, args: impl Args) -> u64 {
        args.with_slice(|args| {
            first_in_step(KIND, site, route, args).unwrap_or_else(|| any_event(KIND, site, route, args, None))
        })
    }
    let token = try_event::<KIND>(
        site,
        route,
        #[inline(always)]
        |out| encode(&args, out),
    );
    match token {
        Some(token) if KIND == kind::BEGIN => flag_cleanup(token),
        Some(token) => token,
        None => general::<KIND>(site, route, args),
    }
}

/// Begins a span.
#[inline(always)]
pub(crate) fn begin(site: &Site, route: Route, args: impl Args) -> u64 {
    event::<{ kind::BEGIN }>(site, route, args)
}

/// Ends `previous` and begins a span, on one reading of the clock.
#[inline(never)]
pub(crate) fn begin_after(site: &Site, route: Route, args: impl Args, previous: u64) -> u64 {
    let token = try_switch::<false>(
        site,
        route,
        previous,
        #[inline(always)]
        |out| encode(&args, out),
    );
    #[cold]
    #[inline(never)]
    fn general(site: &Site, route: Route, args: impl Args, previous: u64) -> u64 {
        let ticks = (previous != 0).then(|| any_end(previous));
        args.with_slice(|args| any_event(kind::BEGIN, site, route, args, ticks.flatten()))
    }
    token.map_or_else(|| general(site, route, args, previous), flag_cleanup)
}

/// Records an event without duration.
#[inline(always)]
pub fn point(site: &Site, route: Route, args: impl Args) {
    event::<{ kind::POINT }>(site, route, args);
}

/// The usual reason to miss the hot path: the ring has to be told of the thread's step first.
#[inline(never)]
fn first_in_step(kind: u8, site: &Site, route: Route, args: &[Arg<'_>]) -> Option<u64> {
    let id = site.known_id().filter(|_| route.sinks() == sink::FILES)?;
    thread::with_state(|state| {
        let writer = state.rings[IN_FILES].lacks_only_context().then(|| state.synced_writer(IN_FILES))??;
        writer.try_event(kind, id, clock::counter_now(), |out| encode(&args, out)).map(flag_cleanup)
    })?
}

#[inline(never)]
fn any_event(kind: u8, site: &Site, route: Route, args: &[Arg<'_>], ticks: Option<u64>) -> u64 {
    let mut is_wanted = [route.sinks() & sink::FILES != 0, route.sinks() & sink::MEMORY != 0];
    if route.sinks() & sink::UNLESS_MUTED != 0 && registry::is_muted(collector::name_of(site, args)) {
        is_wanted[IN_FILES] = false;
    }
    let destinations = || (0..DESTINATIONS).filter(|&destination| is_wanted[destination]);
    let recipients = (route.sinks() & sink::COLLECTORS != 0).then(|| announce(site, route, args, kind == kind::BEGIN));
    let mut span = SharedSpan { tokens: [0; DESTINATIONS], recipients: recipients.flatten() };
    let token = thread::with_state(|state| {
        if let Some(refused) = process::recording().filter(|it| is_wanted[IN_FILES] && it.is_refused()) {
            lifecycle::reconsider(refused);
        }
        // A thread's first span does not include the making of its ring.
        destinations().for_each(|destination| _ = state.attached_writer(destination));
        let ticks = ticks.unwrap_or_else(clock::now);
        for destination in destinations() {
            span.tokens[destination] = write_event(state, destination, kind, site, args, ticks);
        }
        let is_shared = kind == kind::BEGIN && (span.tokens[IN_MEMORY] != 0 || span.recipients.is_some());
        let token = if is_shared { SHARED | state.share(span) } else { span.tokens[IN_FILES] };
        if token == 0 { 0 } else { flag_cleanup(token) }
    });
    token.unwrap_or_else(|| {
        destinations().for_each(count_reentry);
        0
    })
}

/// Delivers a begin or a point to the collectors, and returns those that got it.
fn announce(site: &Site, route: Route, args: &[Arg<'_>], is_span: bool) -> Option<Recipients> {
    let (recipients, step) = thread::with_state(|state| {
        let registry = if collector::is_in_callback() { None } else { state.registry() }?;
        let (category, level, id) = (route.category(), route.level(), SpanId(state.unique_id()));
        Some((Recipients { registry, category, level, id }, state.step().id()))
    })??;
    recipients.announce(site, args, step, is_span);
    Some(recipients)
}

#[cold]
fn count_reentry(destination: usize) {
    thread::recording(destination).inspect(|recording| recording.note_shortage(Shortage::Reentry));
    count_dropped(destination);
}

fn count_dropped(destination: usize) {
    match thread::recording(destination) {
        Some(recording) => recording.count_dropped(1),
        None if destination == IN_FILES => process::count_dropped(1),
        None => {}
    }
}

/// Writes an event to one destination and returns its token, or counts it as dropped and returns 0.
fn write_event(state: &mut State, destination: usize, kind: u8, site: &Site, args: &[Arg<'_>], ticks: u64) -> u64 {
    let Some(writer) = state.synced_writer(destination) else {
        count_dropped(destination);
        return 0;
    };
    let recording = writer.host().recording();
    let written = site.id().filter(|_| !writer.is_stopped()).and_then(|id| {
        let in_place = recording.has_all_names().then(|| writer.try_event(kind, id, ticks, |out| encode(&args, out)));
        in_place.flatten().map(Some).or_else(|| {
            let mut buffer = [0; MAX_BODY_WORDS];
            let attributes = encode_to_fit(args, &mut buffer);
            recording.keep_names(id, attributes).map(|()| writer.event(kind, id, ticks, attributes))
        })
    });
    let token = written.unwrap_or_else(|| {
        if !writer.is_stopped() {
            recording.note_shortage_of_names();
        }
        writer.count_dropped();
        None
    });
    token.unwrap_or(0)
}

/// Ends the span of a token that is not 0.
///
/// It is inline so that the caller's crate has a copy: a program finds its thread's variables faster than a library can.
#[inline]
pub(crate) fn end(token: u64) {
    if panicking() {
        return end_in_panic(token);
    }
    let ended = thread::with_state(
        #[inline(always)]
        |state| state.rings[IN_FILES].hot_writer_for_ends()?.try_end(token, clock::counter_now()),
    );
    if ended.flatten().is_none() {
        any_end(token);
    }
}

/// Ends the span of any token of this thread, if it is open and the hot path is enough.
#[inline(always)]
pub(crate) fn try_end_if_open(token: u64) -> Option<()> {
    thread::with_state(
        #[inline(always)]
        |state| {
            let (writer, ticks) = (state.rings[IN_FILES].hot_writer_for_ends()?, clock::counter_now());
            if writer.is_open_in_block(token) { writer.try_end(token, ticks) } else { None }
        },
    )?
}

/// Whether the span of any token of this thread has neither ended nor been detached.
#[inline]
pub(crate) fn is_open(token: u64) -> bool {
    let is_open = |state: &mut State| match token & SHARED {
        0 => state.rings[IN_FILES].writer_of(token & !CLEANUP).is_some_and(|writer| writer.is_open(token & !CLEANUP)),
        _ => state.is_shared(shared_key(token)),
    };
    thread::with_state(is_open).unwrap_or(false)
}

#[cold]
#[inline(never)]
fn end_in_panic(token: u64) {
    any_amend(token, &[panic_mark(is_cleanup(token))], Need::Closing);
    any_end(token);
}

#[inline(always)]
fn flag_cleanup(token: u64) -> u64 {
    if panicking() { token | CLEANUP } else { token }
}

/// Whether the span of a token began during a panic.
pub(crate) fn is_cleanup(token: u64) -> bool {
    token & CLEANUP != 0
}

/// The mark of a span that ends during a panic.
pub(crate) fn panic_mark(is_cleanup: bool) -> Arg<'static> {
    Arg::new(if is_cleanup { key::CLEANUP } else { key::PANICKED }, &true)
}

fn shared_key(token: u64) -> u64 {
    token & !(SHARED | CLEANUP)
}

/// The span behind a token, which leaves the table of shared spans if it is there.
pub(crate) fn take_span(state: &mut State, token: u64) -> SharedSpan {
    if token & SHARED == 0 {
        return SharedSpan { tokens: [token & !CLEANUP, 0], recipients: None };
    }
    state.take_shared(shared_key(token)).unwrap_or_default()
}

/// Returns the reading of the clock that it took.
#[cold]
#[inline(never)]
fn any_end(token: u64) -> Option<u64> {
    let (ticks, recipients) = thread::with_state(|state| {
        let (ticks, span) = (clock::now(), take_span(state, token));
        for (ring, token) in state.rings.iter_mut().zip(span.tokens) {
            if let Some(writer) = ring.writer_of(token) {
                writer.end(token, ticks);
            }
        }
        (ticks, span.recipients)
    })?;
    recipients.iter().for_each(Recipients::end);
    Some(ticks)
}

/// Adds attributes to the span of a token that is not 0.
#[inline(never)]
pub(crate) fn amend(token: u64, args: impl Args) {
    amend_in_line(token, args);
}

/// Does as [`amend`], for attributes whose shape only the caller's code shows.
#[inline(always)]
pub(crate) fn amend_in_line(token: u64, args: impl Args) {
    let amended = thread::with_state(
        #[inline(always)]
        |state| {
            state.rings[IN_FILES].hot_writer_for_ends()?.try_amend(
                token,
                #[inline(always)]
                |out| encode(&args, out),
            )
        },
    );
    if amended.flatten().is_none() {
        gate::cold();
        args.with_slice(|args| any_amend(token, args, Need::Ordinary));
    }
}

/// The room for attributes in an amendment that names its span in full.
pub(crate) const AMENDMENT_WORDS: usize = MAX_BODY_WORDS - SpanRef::WORDS;

#[inline(never)]
fn any_amend(token: u64, args: &[Arg<'_>], need: Need) {
    let recipients = thread::with_state(|state| {
        let span = match token & SHARED {
            0 => take_span(state, token),
            _ => state.shared(shared_key(token))?,
        };
        for (ring, token) in state.rings.iter_mut().zip(span.tokens) {
            let Some(writer) = ring.writer_of(token) else { continue };
            let recording = writer.host().recording();
            if !recording.has_all_names() || writer.try_amend(token, |out| encode(&args, out)).is_none() {
                let (span, mut buffer) = (writer.span_ref(token, 0), [0; AMENDMENT_WORDS]);
                let attributes = encode_to_fit(args, &mut buffer);
                recording.keep_names(0, attributes).and_then(|()| writer.amend(span, 0, attributes, need));
            }
        }
        span.recipients
    });
    if let Some(Some(recipients)) = recipients {
        recipients.amend(args);
    }
}
