// A library that records, for host.c to load and unload.
#include <steptrace.hpp>

extern "C" void work(int round, void (*inside)()) {
    STEPTRACE_REGION(NAME).field("round", round);
    if (inside != nullptr) inside();
}
