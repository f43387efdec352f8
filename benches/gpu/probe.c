// Switches CUPTI on and off for measure.py, and does with its records the least that a collector would: it counts them.
//
// It reads only a record's kind, so it does not depend on the versions of CUPTI's structs. Each function returns null,
// or CUPTI's words for what failed.

#include <cupti.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum { BUFFER_BYTES = 1 << 20 };

static const CUpti_ActivityKind KINDS[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMSET,
};

// The runtime's launches go through these too.
static const CUpti_CallbackId LAUNCHES[] = {
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch,
    CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz,
};

static CUpti_SubscriberHandle subscriber;
static atomic_ullong kernels, launches, dropped;
// Stands for the ring that a collector would write a launch to.
static _Thread_local volatile uint64_t last_launch;

static void CUPTIAPI give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
    *buffer = malloc(BUFFER_BYTES);
    *size = BUFFER_BYTES;
    *most_records = 0;
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t size, size_t used) {
    (void)size;
    unsigned long long found = 0;
    for (CUpti_Activity* record = NULL; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
        found += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    }
    size_t lost = 0;
    cuptiActivityGetNumDroppedRecords(context, stream, &lost);
    atomic_fetch_add(&kernels, found);
    atomic_fetch_add(&dropped, lost);
    free(buffer);
}

static void CUPTIAPI see_launch(void* unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    (void)unused, (void)domain, (void)id;
    const CUpti_CallbackData* call = data;
    if (call->callbackSite == CUPTI_API_ENTER) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        last_launch = (uint64_t)now.tv_nsec + call->correlationId;
        atomic_fetch_add_explicit(&launches, 1, memory_order_relaxed);
    }
}

static const char* failure(CUptiResult result) {
    const char* text = "an error that CUPTI cannot name";
    cuptiGetResultString(result, &text);
    return result == CUPTI_SUCCESS ? NULL : text;
}

const char* probe_record_activities(void) {
    CUptiResult result = cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
    for (size_t at = 0; at < LENGTH(KINDS) && result == CUPTI_SUCCESS; at++) {
        result = cuptiActivityEnable(KINDS[at]);
    }
    return failure(result);
}

const char* probe_watch_launches(void) {
    CUptiResult result = cuptiSubscribe(&subscriber, see_launch, NULL);
    for (size_t at = 0; at < LENGTH(LAUNCHES) && result == CUPTI_SUCCESS; at++) {
        result = cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, LAUNCHES[at]);
    }
    return failure(result);
}

// The device must be idle, here and in the next.
const char* probe_switch_off(void) {
    CUptiResult result = subscriber == NULL ? CUPTI_SUCCESS : cuptiUnsubscribe(subscriber);
    subscriber = NULL;
    for (size_t at = 0; at < LENGTH(KINDS) && result == CUPTI_SUCCESS; at++) {
        result = cuptiActivityDisable(KINDS[at]);
    }
    return failure(result == CUPTI_SUCCESS ? cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) : result);
}

const char* probe_tear_down(void) { return failure(cuptiFinalize()); }

unsigned long long probe_kernels(void) { return kernels; }
unsigned long long probe_launches(void) { return launches; }
unsigned long long probe_dropped(void) { return dropped; }
