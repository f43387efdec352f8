//! The recording path: from a macro that has passed the gate to the thread's ring.
//!
//! Each operation first tries the one common case inline: the file's ring alone, with room in its
//! block. All else goes through a general function.

use steptrace_format::layout::SpanRef;
use steptrace_format::record::{MAX_BODY_WORDS, kind};

use crate::collector::{self, Audience};
use crate::gate::Route;
use crate::site::Site;
use crate::span::Span;
use crate::thread::{self, CAPTURE, FILE, LANES, SharedSpan, State};
use crate::value::{Arg, encode, encode_to_fit};
use crate::{clock, lifecycle, registry};

/// Set in the token of a span that is in the thread's table of shared spans. The rest is its index.
const SHARED: u64 = 1 << 63;

#[inline(always)]
fn try_event(state: &mut State, kind: u8, site: &Site, args: &[Arg<'_>], ticks: u64) -> Option<u64> {
    let (lane, id) = (&mut state.lanes[FILE], site.known_id());
    if id == 0 {
        return None;
    }
    let position = lane.writer_in_sync()?.try_event(
        kind,
        id,
        ticks,
        #[inline(always)]
        |out| encode(args, out),
    )?;
    Some(lane.token(position))
}

#[inline(always)]
fn try_end(state: &mut State, token: u64, ticks: u64) -> Option<()> {
    let lane = &mut state.lanes[FILE];
    let position = lane.position(token);
    lane.writer()?.try_end(position, ticks)
}

#[inline(always)]
fn event(kind: u8, site: &Site, route: Route, args: &[Arg<'_>]) -> u64 {
    if route.sinks() == Route::FILE
        && let Some(Some(token)) = thread::with_state(
            #[inline(always)]
            |state| try_event(state, kind, site, args, clock::now()),
        )
    {
        return token;
    }
    any_event(kind, site, route, args, None)
}

/// Begins a span.
#[inline(always)]
pub fn begin(site: &Site, route: Route, args: &[Arg<'_>]) -> Span {
    #[inline(never)]
    fn bare(site: &Site, route: Route) -> u64 {
        event(kind::BEGIN, site, route, &[])
    }
    #[inline(never)]
    fn with_args(site: &Site, route: Route, args: &[Arg<'_>]) -> u64 {
        event(kind::BEGIN, site, route, args)
    }
    Span::from_token(if args.is_empty() { bare(site, route) } else { with_args(site, route, args) })
}

/// Ends `previous` and begins a span, on one reading of the clock.
#[inline(always)]
pub fn begin_after(site: &Site, route: Route, args: &[Arg<'_>], previous: Span) -> Span {
    #[inline(always)]
    fn switch(site: &Site, route: Route, args: &[Arg<'_>], mut previous: u64) -> u64 {
        if route.sinks() == Route::FILE
            && let Some(Some(token)) = thread::with_state(
                #[inline(always)]
                |state| {
                    let ticks = clock::now();
                    try_end(state, previous, ticks)?;
                    previous = 0;
                    try_event(state, kind::BEGIN, site, args, ticks)
                        .or_else(|| Some(late_begin(state, site, args, ticks)))
                },
            )
        {
            return token;
        }
        any_switch(site, route, args, previous)
    }
    #[cold]
    #[inline(never)]
    fn late_begin(state: &mut State, site: &Site, args: &[Arg<'_>], ticks: u64) -> u64 {
        write_event(state, FILE, kind::BEGIN, site, args, ticks)
    }
    #[cold]
    #[inline(never)]
    fn any_switch(site: &Site, route: Route, args: &[Arg<'_>], previous: u64) -> u64 {
        let ticks = clock::now();
        any_end(previous, Some(ticks));
        any_event(kind::BEGIN, site, route, args, Some(ticks))
    }
    #[inline(never)]
    fn bare(site: &Site, route: Route, previous: u64) -> u64 {
        switch(site, route, &[], previous)
    }
    #[inline(never)]
    fn with_args(site: &Site, route: Route, args: &[Arg<'_>], previous: u64) -> u64 {
        switch(site, route, args, previous)
    }
    let previous = previous.into_token();
    Span::from_token(if args.is_empty() { bare(site, route, previous) } else { with_args(site, route, args, previous) })
}

/// Records an event without duration.
#[inline(never)]
pub fn point(site: &Site, route: Route, args: &[Arg<'_>]) {
    event(kind::POINT, site, route, args);
}

/// Records a span that has ended, whose times are among its `args`.
pub fn complete(site: &Site, route: Route, args: &[Arg<'_>]) {
    begin(site, route, args).end();
}

#[inline(never)]
fn any_event(kind: u8, site: &Site, route: Route, args: &[Arg<'_>], ticks: Option<u64>) -> u64 {
    let mut lanes = [route.sinks() & Route::FILE != 0, route.sinks() & Route::CAPTURE != 0];
    if route.sinks() & Route::UNLESS_MUTED != 0 && registry::is_muted(collector::name_of(site, args)) {
        lanes[FILE] = false;
    }
    let audience =
        (route.sinks() & Route::CUSTOM != 0).then(|| Audience::announce(site, route, args, kind == kind::BEGIN));
    let mut span = SharedSpan { tokens: [0; LANES], audience: audience.flatten() };
    let token = thread::with_state(|state| {
        // A thread's first span does not include the making of its ring.
        (0..LANES).filter(|&lane| lanes[lane]).for_each(|lane| _ = state.attached_writer(lane));
        let ticks = ticks.unwrap_or_else(clock::now);
        for lane in (0..LANES).filter(|&lane| lanes[lane]) {
            span.tokens[lane] = write_event(state, lane, kind, site, args, ticks);
        }
        let is_shared = kind == kind::BEGIN && (span.tokens[CAPTURE] != 0 || span.audience.is_some());
        if is_shared { SHARED | state.share(span) as u64 } else { span.tokens[FILE] }
    });
    token.unwrap_or_else(|| {
        (0..LANES).filter(|&lane| lanes[lane]).for_each(count_dropped);
        0
    })
}

fn count_dropped(lane: usize) {
    match thread::recording(lane) {
        Some(recording) => recording.count_dropped(1),
        None if lane == FILE => lifecycle::count_dropped(),
        None => {}
    }
}

/// Writes an event to a lane and returns its token, or counts it as dropped and returns 0.
fn write_event(state: &mut State, lane: usize, kind: u8, site: &Site, args: &[Arg<'_>], ticks: u64) -> u64 {
    let Some(writer) = state.synced_writer(lane) else {
        count_dropped(lane);
        return 0;
    };
    let position = match site.id().filter(|_| !writer.is_stopped()) {
        Some(id) => writer
            .try_event(kind, id, ticks, |out| encode(args, out))
            .or_else(|| writer.event(kind, id, ticks, encode_to_fit(args, &mut [0; MAX_BODY_WORDS]))),
        None => {
            writer.count_dropped();
            None
        }
    };
    position.map_or(0, |position| state.lanes[lane].token(position))
}

/// Ends the span of a token that is not 0.
#[inline(never)]
pub(crate) fn end(token: u64) {
    let ended = thread::with_state(
        #[inline(always)]
        |state| try_end(state, token, clock::now()),
    );
    if ended.flatten().is_none() {
        any_end(token, None);
    }
}

/// The span behind a token, which leaves the table of shared spans if it is there.
pub(crate) fn take_span(state: &mut State, token: u64) -> SharedSpan {
    if token & SHARED == 0 {
        return SharedSpan { tokens: [token, 0], audience: None };
    }
    state.take_shared((token & !SHARED) as usize).unwrap_or_default()
}

#[inline(never)]
fn any_end(token: u64, ticks: Option<u64>) {
    let audience = thread::with_state(|state| {
        let (ticks, span) = (ticks.unwrap_or_else(clock::now), take_span(state, token));
        for (lane, token) in state.lanes.iter_mut().zip(span.tokens) {
            if let Some((writer, position)) = lane.resolve(token) {
                writer.end(position, ticks);
            }
        }
        span.audience
    });
    if let Some(Some(audience)) = audience {
        audience.end();
    }
}

/// Adds attributes to the span of a token that is not 0.
#[inline(never)]
pub(crate) fn amend(token: u64, args: &[Arg<'_>]) {
    let amended = thread::with_state(
        #[inline(always)]
        |state| {
            let lane = &mut state.lanes[FILE];
            let position = lane.position(token);
            lane.writer()?.try_amend(
                position,
                #[inline(always)]
                |out| encode(args, out),
            )
        },
    );
    if amended.flatten().is_none() {
        any_amend(token, args);
    }
}

/// The room for attributes in an amendment that names its span in full.
pub(crate) const AMENDMENT_WORDS: usize = MAX_BODY_WORDS - SpanRef::WORDS;

#[inline(never)]
fn any_amend(token: u64, args: &[Arg<'_>]) {
    let audience = thread::with_state(|state| {
        let span = match token & SHARED {
            0 => take_span(state, token),
            _ => state.shared((token & !SHARED) as usize)?,
        };
        for (lane, token) in state.lanes.iter_mut().zip(span.tokens) {
            if let Some((writer, position)) = lane.resolve(token)
                && writer.try_amend(position, |out| encode(args, out)).is_none()
            {
                writer.amend(writer.span_ref(position, 0), encode_to_fit(args, &mut [0; AMENDMENT_WORDS]));
            }
        }
        span.audience
    });
    if let Some(Some(audience)) = audience {
        audience.amend(args);
    }
}
