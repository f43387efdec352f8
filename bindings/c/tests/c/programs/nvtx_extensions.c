// A program that uses NVTX's extensions for counters and payloads.
#include <nvtx3/nvToolsExtCounters.h>
#include <nvtx3/nvToolsExtPayload.h>

#include "cases.h"

static void extensions(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("io");
    nvtxCounterAttr_t counter = {.structSize = sizeof counter, .name = "depth"};
    nvtxCounterSampleInt64(domain, nvtxCounterRegister(domain, &counter), -3);
    counter.name = "load";
    counter.counterId = NVTX_COUNTER_ID_STATIC_START;
    CHECK(nvtxCounterRegister(NULL, &counter) == counter.counterId && nvtxCounterRegister(NULL, NULL) == 0);
    nvtxCounterSampleFloat64(NULL, counter.counterId, 0.5);
    nvtxCounterSampleFloat64(domain, counter.counterId, 0.5);
    CHECK(nvtxDomainIsEnabled(domain) && nvtxRangePushA("outer") == 0 && nvtxRangePushPayload(NULL, NULL, 0) == 1);
    CHECK(nvtxRangePop() == 1 && nvtxRangePopPayload(NULL, NULL, 0) == 0);
    nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, NULL, 0), NULL, 0);
    nvtxMarkPayload(NULL, NULL, 0);
}

int main(int count, char** words) {
    static const struct test_case cases[] = {CASE(extensions)};
    return count > 1 ? run_case(words, cases, COUNT(cases)) : 2;
}
