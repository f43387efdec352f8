// Perfetto's C++ SDK: the in-process backend, with buffers that hold the whole run. Off is no session.
#include "../recorder.hpp"

#include <perfetto.h>

#include <fstream>

PERFETTO_DEFINE_CATEGORIES(perfetto::Category("work"));
PERFETTO_TRACK_EVENT_STATIC_STORAGE();

namespace {
std::unique_ptr<perfetto::TracingSession> session;
} // namespace

DEFINE_LOOP(static_names, TRACE_EVENT("work", "span"))
DEFINE_LOOP(numbers, TRACE_EVENT("work", "span", "number", index))
DEFINE_LOOP(dynamic_names, TRACE_EVENT("work", perfetto::DynamicString{names[index % names.size()]}))

void start(bool is_on) {
    perfetto::TracingInitArgs arguments;
    arguments.backends = perfetto::kInProcessBackend;
    arguments.shmem_size_hint_kb = 32 << 10;
    perfetto::Tracing::Initialize(arguments);
    perfetto::TrackEvent::Register();
    if (!is_on) return;
    perfetto::TraceConfig config;
    config.add_buffers()->set_size_kb(256 << 10);
    config.add_data_sources()->mutable_config()->set_name("track_event");
    session = perfetto::Tracing::NewTrace();
    session->Setup(config);
    session->StartBlocking();
}

void finish() {
    perfetto::TrackEvent::Flush();
    session->StopBlocking();
    const std::vector<char> trace = session->ReadTraceBlocking();
    std::ofstream("trace.pftrace", std::ios::binary).write(trace.data(), static_cast<std::streamsize>(trace.size()));
    session.reset();
}
