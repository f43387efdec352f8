//! One file. A span is one custom event with its start and its duration, whose type is its name.

use std::path::Path;
use std::time::Duration;

use dial9::core::{Encodable, ThreadLocalEncoder, clock_monotonic_ns};
use dial9::format::{Decoder, InternedString, TraceEvent};
use dial9::{Dial9Handle, DiskBuffer, Recorder};

use super::{Case, Kept, Name, Peer, files};

#[derive(TraceEvent)]
struct StaticSpan {
    #[traceevent(timestamp)]
    start: u64,
    duration: u64,
}

#[derive(TraceEvent)]
struct NumberSpan {
    #[traceevent(timestamp)]
    start: u64,
    duration: u64,
    number: u64,
}

#[derive(TraceEvent)]
struct DynamicSpan {
    #[traceevent(timestamp)]
    start: u64,
    duration: u64,
    name: InternedString,
}

struct Named<'a>(StaticSpan, &'a str);

impl Encodable for Named<'_> {
    fn encode(&self, encoder: &mut ThreadLocalEncoder<'_>) {
        let (StaticSpan { start, duration }, name) = (&self.0, encoder.intern_string(self.1));
        encoder.encode(&DynamicSpan { start: *start, duration: *duration, name });
    }
}

pub struct Dial9 {
    handle: Dial9Handle,
    recorder: std::sync::Mutex<Recorder>,
}

impl Dial9 {
    fn new(recorder: Recorder) -> Option<Self> {
        Some(Self { handle: recorder.handle().clone(), recorder: recorder.into() })
    }

    #[inline(always)]
    fn span<E: Encodable>(&self, body: impl FnOnce(), event: impl FnOnce(u64, u64) -> E) {
        let start = self.handle.is_enabled().then(clock_monotonic_ns);
        body();
        if let Some(start) = start {
            self.handle.record_event(event(start, clock_monotonic_ns() - start));
        }
    }
}

impl Peer for Dial9 {
    fn off() -> Option<Self> {
        Self::new(dial9::recorder_disabled())
    }

    fn on(_: Case) -> Option<Self> {
        Self::new(dial9::recorder(DiskBuffer::single_file("trace.bin").expect("a file")).build())
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        self.span(body, |start, duration| StaticSpan { start, duration });
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        self.span(body, |start, duration| NumberSpan { start, duration, number });
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        self.span(body, |start, duration| Named(StaticSpan { start, duration }, &name.text));
    }

    fn finish(self) {
        self.recorder.into_inner().expect("the recorder").graceful_shutdown(Duration::from_secs(60));
    }

    fn kept(folder: &Path) -> Kept {
        let (mut spans, mut bytes) = (0, 0);
        for file in files(folder) {
            bytes += file.len();
            // A file that was cut by a kill gives its events up to the cut.
            let count = |mut decoder: Decoder<'_>| {
                decoder.for_each_event(|event| spans += usize::from(event.name.ends_with("Span")))
            };
            let _ = Decoder::new(&file).map(count);
        }
        Kept::new(spans, bytes)
    }
}
