//! Local spans, its fastest kind, under a root span per frame. The reporter only counts them.
//! Off is a thread with no root. A dynamic name has to be owned, so it is copied even then.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrace::collector::{Config, Reporter};
use fastrace::prelude::{LocalSpan, Span, SpanContext, SpanRecord};

use super::{Case, Kept, Name, Peer};

static REPORTED: AtomicU64 = AtomicU64::new(0);

struct Count;

impl Reporter for Count {
    fn report(&mut self, spans: Vec<SpanRecord>) {
        REPORTED.fetch_add(spans.iter().filter(|span| span.name != "frame").count() as u64, Relaxed);
    }
}

pub struct Fastrace {
    is_on: bool,
}

impl Peer for Fastrace {
    fn off() -> Option<Self> {
        Some(Self { is_on: false })
    }

    fn on(_: Case) -> Option<Self> {
        fastrace::set_reporter(Count, Config::default());
        Some(Self { is_on: true })
    }

    #[inline(always)]
    fn frame(&self, spans: impl FnOnce()) {
        let root = self.is_on.then(|| Span::root("frame", SpanContext::random()));
        let _parent = root.as_ref().map(Span::set_local_parent);
        spans();
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        let _span = LocalSpan::enter_with_local_parent("span");
        body();
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        let _span = LocalSpan::enter_with_local_parent("span").with_property(|| ("number", number.to_string()));
        body();
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        let _span = LocalSpan::enter_with_local_parent(name.text.clone());
        body();
    }

    fn finish(self) {
        fastrace::flush();
    }

    fn kept(_: &Path) -> Kept {
        Kept { spans: REPORTED.load(Relaxed), bytes_per_span: None }
    }
}
