// A program that knows only NVTX. With WITH_STEPS, it also links libsteptrace.
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>

#include "cases.h"

#ifdef WITH_STEPS
#include <steptrace.h>
#endif

static nvtxEventAttributes_t attributes(const char* message) {
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = message};
}

static void* end_range(void* id) {
    nvtxRangeEnd(*(nvtxRangeId_t*)id);
    return NULL;
}

static void ranges(void) {
    CHECK(nvtxRangePushA("outer") == 0 && nvtxRangePushW(L"wide \U0001F980") == 1);
    nvtxRangeId_t started = nvtxRangeStartA("started");
    nvtxMarkA("mark");
    nvtxMarkW(L"wide mark");
    CHECK(nvtxRangePop() == 1);
    CHECK(nvtxRangePop() == 0);
    on_another_thread(end_range, &started);
    nvtxRangeEnd(nvtxRangeStartW(L"wide started"));
}

static void domains(void) {
    nvtxDomainHandle_t io = nvtxDomainCreateA("io"), net = nvtxDomainCreateW(L"net");
    nvtxEventAttributes_t read = attributes(NULL), send = attributes("send");
    read.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    read.message.registered = nvtxDomainRegisterStringA(io, "read");
    read.category = send.category = 1;
    nvtxDomainNameCategoryA(io, 1, "disk");
    nvtxNameCategoryW(1, L"of the default domain");
    // Each domain nests on its own, so these overlap.
    CHECK(nvtxDomainRangePushEx(io, &read) == 0 && nvtxDomainRangePushEx(net, &send) == 0);
    CHECK(nvtxRangePop() < 0 && nvtxDomainRangePop(nvtxDomainCreateA("io")) == 0);
    send.message.ascii = "between";
    nvtxMarkEx(&send);
    CHECK(nvtxDomainRangePop(net) == 0);
    read.message.registered = nvtxDomainRegisterStringW(io, L"started");
    nvtxDomainRangeEnd(io, nvtxDomainRangeStartEx(io, &read));
    nvtxDomainDestroy(io);
}

static void payloads(void) {
    nvtxEventAttributes_t all[7];
    for (int at = 0; at < 7; at++) {
        all[at] = attributes("payload");
        all[at].payloadType = at + 1;
        all[at].payload.ullValue = UINT64_MAX;
    }
    all[2].payload.dValue = 0.25;
    all[3].payload.uiValue = 7;
    all[4].payload.iValue = -7;
    all[5].payload.fValue = 1.5F;
    for (int at = 0; at < 7; at++)
        CHECK(nvtxRangePushEx(&all[at]) == 0 && nvtxRangePop() == 0);
}

static pthread_barrier_t barrier;
static pid_t worker_id;

static void* worker(void* unused) {
    worker_id = gettid();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    nvtxMarkA("named by another");
    return unused;
}

static void thread_names(void) {
    nvtxNameOsThreadA((uint32_t)gettid(), "by the kernel's id");
    nvtxMarkA("by the kernel's id");
    nvtxNameOsThreadW((uint32_t)pthread_self(), L"by pthread_self");
    nvtxMarkA("by pthread_self");
    nvtxResourceAttributes_t resource = {NVTX_VERSION,
                                         NVTX_RESOURCE_ATTRIB_STRUCT_SIZE,
                                         NVTX_RESOURCE_TYPE_GENERIC_THREAD_POSIX,
                                         {.ullValue = pthread_self()},
                                         NVTX_MESSAGE_TYPE_ASCII,
                                         {"as a resource"}};
    nvtxDomainResourceDestroy(nvtxDomainResourceCreate(NULL, &resource));
    pthread_t thread;
    CHECK(pthread_barrier_init(&barrier, NULL, 2) == 0 && pthread_create(&thread, NULL, worker, NULL) == 0);
    pthread_barrier_wait(&barrier);
    nvtxNameOsThreadA((uint32_t)worker_id, "named by another");
    pthread_barrier_wait(&barrier);
    CHECK(pthread_join(thread, NULL) == 0);
    nvtxMarkA("as a resource");
}

static void* pop_nothing(void* unused) {
    CHECK(nvtxRangePop() < 0);
    return unused;
}

static void mistakes(void) {
    nvtxEventAttributes_t unknown = attributes("?");
    const wchar_t surrogate[] = {L'a', 0xd800, 0};
    unknown.messageType = 99;
    CHECK(nvtxRangePop() < 0 && nvtxRangePushA("bystander") == 0);
    const nvtxRangeId_t ended = nvtxRangeStartA("ended");
    nvtxRangeEnd(ended);
    const nvtxRangeId_t started = nvtxRangeStartA("bystander");
    nvtxRangeEnd(ended);
    nvtxRangeEnd(0);
    nvtxRangeEnd(UINT64_MAX);
    on_another_thread(pop_nothing, NULL);
    CHECK(nvtxRangePushA(NULL) == 1 && nvtxRangePushW(NULL) == 2 && nvtxRangePushEx(NULL) == 3);
    CHECK(nvtxRangePushEx(&unknown) == 4 && nvtxRangePushA("caf\xe9") == 5 && nvtxRangePushW(surrogate) == 6);
    for (int level = 6; level > 0; level--)
        CHECK(nvtxRangePop() == level);
    CHECK(nvtxDomainCreateA(NULL) == NULL && nvtxDomainRegisterStringA(NULL, NULL) == NULL);
    nvtxNameOsThreadA((uint32_t)gettid(), NULL);
    nvtxNameCategoryA(1, NULL);
    nvtxDomainResourceCreate(NULL, NULL);
    nvtxMarkA("last");
    nvtxRangeEnd(started);
    nvtxRangePop();
}

static void deep(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("domain");
    const nvtxEventAttributes_t bottom = attributes("bottom");
    nvtxDomainRangePushEx(domain, &bottom);
    for (int level = 0; level < 100; level++)
        CHECK(nvtxRangePushA("deep") == level);
    CHECK(nvtxDomainRangePop(domain) == 0);
    for (int level = 99; level >= 0; level--)
        CHECK(nvtxRangePop() == level);
}

static void killed_after_fork(void) {
    nvtxRangePushA("parent");
    if (fork() == 0) {
        CHECK(nvtxRangePushA("child") == 1 && nvtxRangePop() == 1 && nvtxRangePop() == 0);
        exit(0);
    }
    int status = 0;
    CHECK(wait(&status) > 0 && status == 0);
    (void)raise(SIGKILL);
}

static void in_step(void) {
#ifdef WITH_STEPS
    STEPTRACE_SITE(step, STEP, .options = "session");
    const steptrace_span span = STEPTRACE_BEGIN_STEP(step, 7);
    ranges();
    STEPTRACE_END(span);
#endif
}

int main(int count, char** words) {
    static const struct test_case cases[] = {CASE(ranges),   CASE(domains), CASE(payloads),          CASE(thread_names),
                                             CASE(mistakes), CASE(deep),    CASE(killed_after_fork), CASE(in_step)};
    return count > 1 ? run_case(words, cases, COUNT(cases)) : 2;
}
