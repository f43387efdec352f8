// A shared library that links libsteptrace. NAME is given when it is compiled.
#include <steptrace.h>

void work(void (*inside)(void));

void work(void (*inside)(void)) {
    STEPTRACE_SITE(step, STEP, .options = "session");
    STEPTRACE_SITE(region, REGION, .name = NAME, .fields = "text");
    steptrace_span in_step = {0};
    if (inside != NULL) in_step = STEPTRACE_BEGIN_STEP(step, 7);
    const steptrace_span span = STEPTRACE_BEGIN(region, steptrace_string("of " NAME));
    if (inside != NULL) inside();
    STEPTRACE_END(span);
    STEPTRACE_END(in_step);
}
