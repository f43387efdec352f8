//! Static strings are allocated beforehand. A number is an argument of the event's id. It has no switch.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use measureme::file_header::FILE_HEADER_SIZE;
use measureme::{EventId, EventIdBuilder, PageTag, Profiler, RawEvent, StringId, TimingGuard};

use super::{Case, Kept, Name, Peer, files};

pub struct Measureme {
    profiler: Profiler,
    kind: StringId,
    label: StringId,
}

impl Measureme {
    #[inline(always)]
    fn begin(&self, id: EventId) -> TimingGuard<'_> {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        thread_local!(static THREAD: u32 = THREADS.fetch_add(1, Relaxed));
        self.profiler.start_recording_interval_event(self.kind, id, THREAD.with(|thread| *thread))
    }
}

impl Peer for Measureme {
    fn on(_: Case) -> Option<Self> {
        let profiler = Profiler::new("./trace").expect("a file");
        Some(Self { kind: profiler.alloc_string("work"), label: profiler.alloc_string("span"), profiler })
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        let _span = self.begin(EventId::from_label(self.label));
        body();
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        let argument = self.profiler.alloc_string(itoa::Buffer::new().format(number));
        let _span = self.begin(EventIdBuilder::new(&self.profiler).from_label_and_arg(self.label, argument));
        body();
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        let _span = self.begin(EventId::from_label(self.profiler.alloc_string(name.text.as_str())));
        body();
    }

    /// A page is a tag, a 32-bit length and that many bytes. Each stream starts with a header.
    fn kept(folder: &Path) -> Kept {
        let file = files(folder).next().unwrap_or_default();
        let (mut pages, mut event_bytes) = (file.get(FILE_HEADER_SIZE..).unwrap_or(&[]), 0);
        while let Some(&[tag, a, b, c, d]) = pages.split_off(..5)
            && let Some(page) = pages.split_off(..u32::from_le_bytes([a, b, c, d]) as usize)
        {
            event_bytes += if tag == PageTag::Events as u8 { page.len() } else { 0 };
        }
        Kept::new(event_bytes.saturating_sub(FILE_HEADER_SIZE) / size_of::<RawEvent>(), file.len())
    }
}
