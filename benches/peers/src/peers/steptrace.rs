//! The default settings. Spans that the ring has overwritten count as recorded.
//!
//! Its warm-up is one lap of the ring, so most of its cost end to end is that of a first lap.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use steptrace::region;
use steptrace_decode::{Catalog, Selection, Sink, Span, Status};

use super::{Case, Kept, Name, Peer};

pub struct Steptrace;

impl Peer for Steptrace {
    const LAP: u64 = 2_200_000;

    fn off() -> Option<Self> {
        Some(Self)
    }

    fn on(_: Case) -> Option<Self> {
        steptrace::Builder::new().dir(".").start().expect("a recording");
        Some(Self)
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        let _span = region!("span");
        body();
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        let _span = region!("span", number = number);
        body();
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        let _span = region!(name.text);
        body();
    }

    fn kept(folder: &Path) -> Kept {
        struct Complete(usize);
        impl Sink for Complete {
            fn span(&mut self, span: &Span<'_>) {
                self.0 += usize::from(span.status() == Status::Complete);
            }
        }
        let mut complete = Complete(0);
        let run = Catalog::open([folder]).expect("a recording").load_newest();
        let overwritten = run.decode(&Selection::default(), &mut complete).events.overwritten;
        let processes =
            std::fs::read_dir(folder).expect("the data folder").map(|entry| entry.expect("an entry").path());
        let files = processes.filter_map(|path| std::fs::read_dir(path).ok()).flatten();
        // Spare rings are all holes, so their lengths do not count.
        let bytes = files.map(|file| file.and_then(|file| file.metadata()).expect("a file").blocks() as usize * 512);
        Kept { spans: complete.0 as u64 + overwritten, ..Kept::new(complete.0, bytes.sum()) }
    }
}
