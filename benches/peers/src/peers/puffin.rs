//! Scopes inside one scope per frame. The sink only counts them. A number or a dynamic name is a
//! scope's data.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use puffin::{GlobalProfiler, profile_scope};

use super::{Case, Kept, Name, Peer};

static FRAME_SCOPES: AtomicUsize = AtomicUsize::new(0);
static SCOPES: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Puffin;

impl Peer for Puffin {
    fn off() -> Option<Self> {
        Some(Self)
    }

    fn on(_: Case) -> Option<Self> {
        puffin::set_scopes_on(true);
        GlobalProfiler::lock().add_sink(Box::new(|frame| {
            SCOPES.fetch_add(frame.meta().num_scopes, Relaxed);
            BYTES.fetch_add(frame.meta().num_bytes, Relaxed);
        }));
        Some(Self)
    }

    #[inline(always)]
    fn frame(&self, spans: impl FnOnce()) {
        {
            profile_scope!("frame");
            spans();
        }
        if puffin::are_scopes_on() {
            FRAME_SCOPES.fetch_add(1, Relaxed);
            GlobalProfiler::lock().new_frame();
        }
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        profile_scope!("span");
        body();
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        let mut digits = itoa::Buffer::new();
        profile_scope!("span", digits.format(number));
        body();
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        profile_scope!("span", &name.text);
        body();
    }

    fn kept(_: &Path) -> Kept {
        Kept::new(SCOPES.load(Relaxed) - FRAME_SCOPES.load(Relaxed), BYTES.load(Relaxed))
    }
}
