// LTTng-UST has no spans, so each is two tracepoints. peers.py runs the daemon and the session. Off is no session.
#include "../recorder.hpp"

// Inlines its read side of RCU, which is faster.
#define _LGPL_SOURCE // NOLINT(bugprone-reserved-identifier)
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "lttng_events.h"

namespace {

struct End {
    ~End() { lttng_ust_tracepoint(bench, end); }
};

} // namespace

DEFINE_LOOP(static_names, lttng_ust_tracepoint(bench, span); const End end)
DEFINE_LOOP(numbers, lttng_ust_tracepoint(bench, numbered, index); const End end)
DEFINE_LOOP(dynamic_names, lttng_ust_tracepoint(bench, named, names[index % names.size()].c_str()); const End end)

void start(bool /*is_on*/) {}

void finish() {}
