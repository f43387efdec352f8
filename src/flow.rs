//! Links from a cause on one thread to its effect on another.

use steptrace_format::key;

use crate::gate::Route;
use crate::grammar::{ANY, Keyed};
use crate::site::Site;
use crate::value::Args;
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

/// Records the start of a flow.
#[inline]
pub fn schedule(site: &Site, route: Route, args: impl Args) -> Flow {
    let flow = Flow::start();
    emit::point(site, route, (Keyed::<{ key::FLOW_OUT }, ANY, _>::new(&flow.id), args));
    flow
}
