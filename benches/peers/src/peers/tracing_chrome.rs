//! The global subscriber, with arguments where the case has them. Off is no subscriber. A dynamic
//! name is a field.

use std::path::Path;
use std::sync::Mutex;

use tracing::info_span;
use tracing_chrome::{ChromeLayerBuilder, FlushGuard};
use tracing_subscriber::prelude::*;

use super::{Case, Kept, Name, Peer, files};

pub struct TracingChrome(Option<Mutex<FlushGuard>>);

impl Peer for TracingChrome {
    fn off() -> Option<Self> {
        Some(Self(None))
    }

    fn on(case: Case) -> Option<Self> {
        let (layer, flush) = ChromeLayerBuilder::new().file("trace.json").include_args(case != Case::Static).build();
        tracing_subscriber::registry().with(layer).init();
        Some(Self(Some(flush.into())))
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        let _span = info_span!("span").entered();
        body();
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        let _span = info_span!("span", number).entered();
        body();
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        let _span = info_span!("span", name = name.text).entered();
        body();
    }

    fn finish(self) {
        drop(self.0);
    }

    fn kept(folder: &Path) -> Kept {
        let file = files(folder).next().unwrap_or_default();
        Kept::new(String::from_utf8_lossy(&file).matches(r#""ph":"E""#).count(), file.len())
    }
}
