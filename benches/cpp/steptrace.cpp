// steptrace.hpp with its default settings. Its caller sets STEPTRACE.
#include "recorder.hpp"

#include <steptrace.hpp>

DEFINE_LOOP(static_names, STEPTRACE_REGION("span"))
DEFINE_LOOP(numbers, STEPTRACE_REGION("span").field("number", index))
DEFINE_LOOP(dynamic_names, STEPTRACE_REGION(names[index % names.size()]))

void start(bool /*is_on*/) { static_cast<void>(steptrace::enabled()); }

void finish() {}
