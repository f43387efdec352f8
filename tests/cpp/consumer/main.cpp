#include <steptrace.hpp>

int main() {
    STEPTRACE_STEP(1);
    STEPTRACE_REGION("load");
}
