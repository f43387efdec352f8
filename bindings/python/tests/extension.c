/* Stands for a Python extension that records. */
#include <steptrace.h>

void work(void) {
    static const steptrace_description description = {.abi_version = STEPTRACE_ABI_VERSION, .name = "in C"};
    static steptrace_site site = {&description, NULL};
    steptrace_end(steptrace_begin(&site, NULL, 0));
}
