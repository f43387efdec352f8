//! Off only. A client that is started listens for a server, and without one it keeps no spans. So
//! this is the cost of a client that is compiled in and never started.

use tracy_client::{Client, span_location};

use super::{Name, Peer};

pub struct Tracy;

impl Peer for Tracy {
    fn off() -> Option<Self> {
        assert!(!Client::is_running());
        Some(Self)
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        let _span = Client::running().map(|client| client.span(span_location!("span"), 0));
        body();
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        let _span = Client::running()
            .map(|client| client.span(span_location!("span"), 0))
            .inspect(|span| span.emit_value(number));
        body();
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        let _span = Client::running().map(|client| client.span_alloc(Some(&name.text), "", file!(), line!(), 0));
        body();
    }
}
