//! Links from a cause on one thread to its effect on another.

use steptrace_format::key;

use crate::api::grammar::{ANY, Keyed};
use crate::os::clock;
use crate::runtime::route::Route;
use crate::runtime::{emit, thread};
use crate::store::site::Site;
use crate::store::value::{Args, Flow};

pub(crate) fn start() -> Flow {
    Flow { id: thread::with_state(|state| state.unique_id()).unwrap_or(0), ticks: clock::now() }
}

/// Records the start of a flow.
#[inline]
pub fn schedule(site: &Site, route: Route, args: impl Args) -> Flow {
    let flow = start();
    emit::point(site, route, (Keyed::<{ key::FLOW_OUT }, ANY, _>::new(&flow.id), args));
    flow
}
