//! The in-process backend, with buffers that hold the whole run. Off is no session.

use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use perfetto_sdk::heap_buffer::HeapBuffer;
use perfetto_sdk::pb_decoder::{PbDecoder, PbDecoderField};
use perfetto_sdk::pb_msg::{PbMsg, PbMsgWriter};
use perfetto_sdk::producer::{Backends, Producer, ProducerInitArgsBuilder};
use perfetto_sdk::protos::config::data_source_config::DataSourceConfig;
use perfetto_sdk::protos::config::trace_config::{TraceConfig, TraceConfigBufferConfig, TraceConfigDataSource};
use perfetto_sdk::protos::config::track_event::track_event_config::TrackEventConfig;
use perfetto_sdk::tracing_session::TracingSession;
use perfetto_sdk::track_event::{EventContext, TrackEvent, TrackEventDebugArg, TrackEventType};
use perfetto_sdk::{scoped_track_event, track_event, track_event_categories, track_event_end};

use super::{Case, Kept, Name, Peer, files};

track_event_categories! {
    pub mod perfetto_te_ns {
        ( "work", "The benchmark's spans", [] ),
    }
}

pub struct Perfetto;

thread_local! {
    static SESSION: std::cell::Cell<Option<TracingSession>> = const { std::cell::Cell::new(None) };
}

fn session_config() -> Vec<u8> {
    let writer = PbMsgWriter::new();
    let heap = HeapBuffer::new(writer.stream_writer());
    let mut message = PbMsg::new(&writer).expect("a message");
    let mut config = TraceConfig { msg: &mut message };
    config.set_buffers(|buffer: &mut TraceConfigBufferConfig| _ = buffer.set_size_kb(256 << 10));
    config.set_data_sources(|source: &mut TraceConfigDataSource| {
        source.set_config(|source: &mut DataSourceConfig| {
            source.set_name("track_event");
            source.set_track_event_config(|events: &mut TrackEventConfig| _ = events.set_enabled_categories("work"));
        });
    });
    message.finalize();
    let mut bytes = vec![0; writer.stream_writer().get_written_size()];
    heap.copy_into(&mut bytes);
    bytes
}

fn fields(message: &[u8], number: u32) -> impl Iterator<Item = PbDecoderField<'_>> {
    PbDecoder::new(message).map_while(Result::ok).filter(move |field| field.0 == number).map(|field| field.1)
}

fn messages(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    fields(message, number)
        .filter_map(|field| if let PbDecoderField::Delimited(bytes) = field { Some(bytes) } else { None })
}

impl Peer for Perfetto {
    const CAN_DROP: bool = true;

    fn off() -> Option<Self> {
        Producer::init(
            ProducerInitArgsBuilder::new().backends(Backends::IN_PROCESS).shmem_size_hint_kb(16 << 10).build(),
        );
        TrackEvent::init();
        perfetto_te_ns::register().expect("the category");
        Some(Self)
    }

    fn on(_: Case) -> Option<Self> {
        let peer = Self::off();
        let mut session = TracingSession::in_process().expect("a session");
        session.setup(&session_config());
        session.start_blocking();
        SESSION.set(Some(session));
        peer
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        scoped_track_event!("work", "span");
        body();
    }

    #[inline(always)]
    fn number(&self, number: u64, body: impl FnOnce()) {
        scoped_track_event!("work", "span", |event: &mut EventContext| {
            event.add_debug_arg("number", TrackEventDebugArg::Uint64(number));
        });
        body();
    }

    #[inline(always)]
    fn dynamic_name(&self, name: &Name, body: impl FnOnce()) {
        track_event!("work", TrackEventType::SliceBegin(name.c_text.as_ptr()));
        body();
        track_event_end!("work");
    }

    fn finish(self) {
        let mut session = SESSION.take().expect("the session");
        session.flush_blocking(Duration::from_secs(60));
        session.stop_blocking();
        let file = Mutex::new(std::fs::File::create("trace.pftrace").expect("a file"));
        session.read_trace_blocking(move |data, _| file.lock().expect("the file").write_all(data).expect("room"));
    }

    fn kept(folder: &Path) -> Kept {
        const PACKET: u32 = 1;
        const TRACK_EVENT: u32 = 11;
        const TYPE: u32 = 9;
        const SLICE_END: u64 = 2;
        let file = files(folder).next().unwrap_or_default();
        let events = messages(&file, PACKET).flat_map(|packet| messages(packet, TRACK_EVENT));
        let ends = events
            .flat_map(|event| fields(event, TYPE))
            .filter(|kind| matches!(kind, PbDecoderField::Varint(SLICE_END)));
        Kept::new(ends.count(), file.len())
    }
}
