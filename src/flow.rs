//! Links from a cause on one thread to its effect on another.

use steptrace_format::key;

use crate::gate::Route;
use crate::site::Site;
use crate::value::Arg;
use crate::{clock, emit, thread};

/// The moment at which work was handed on. Give it to the `follows:` option of the span that does
/// the work: the two are then linked, and the wait between them is measured.
///
/// The default links nothing. See [`schedule!`](crate::schedule).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// 0 if nothing was recorded.
    pub(crate) id: u64,
    pub(crate) ticks: u64,
}

impl Flow {
    pub(crate) fn start() -> Self {
        Self { id: thread::with_state(|state| state.unique_id()).unwrap_or(0), ticks: clock::now() }
    }
}

/// Records the start of a flow. The macro leaves the first of `args` free for its id.
#[inline(never)]
pub fn schedule(site: &Site, route: Route, args: &mut [Arg<'_>]) -> Flow {
    let flow = Flow::start();
    if let Some(first) = args.first_mut() {
        *first = Arg::uint(key::FLOW_OUT, flow.id);
    }
    emit::point(site, route, args);
    flow
}
