#include <steptrace.h>

STEPTRACE_SITE(step, STEP, .name = "step");
STEPTRACE_SITE(load, REGION, .name = "load");

int main(void) {
    const steptrace_span first = STEPTRACE_BEGIN_STEP(step, 1);
    STEPTRACE_END(STEPTRACE_BEGIN(load));
    STEPTRACE_END(first);
    return 0;
}
