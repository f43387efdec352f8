// The ways for a process to end, to fork and to be interrupted.
#include <signal.h>
#include <stdatomic.h>
#include <steptrace.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "cases.h"

STEPTRACE_SITE(step, STEP, .options = "session");
STEPTRACE_SITE(named, REGION, .options = "name", .fields = "index");
STEPTRACE_SITE(transfer, TRANSFER, .options = "name, from, to");

static steptrace_span begin(const char* name, int index) {
    return STEPTRACE_BEGIN(named, steptrace_string(name), steptrace_int(index));
}

static steptrace_span begin_transfer(const char* name) {
    return STEPTRACE_BEGIN(transfer, steptrace_string(name), steptrace_string("a"), steptrace_string("b"));
}

static void ticks(int count) {
    for (int index = 0; index < count; index++)
        STEPTRACE_END(begin("tick", index));
}

static void death(void) {
    const char* how = arguments[0];
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0);
    CHECK(STEPTRACE_BEGIN_STEP(step, 7).id != 0 && begin("outer", 0).id != 0 && begin_transfer("transfer").id != 0);
    ticks(5000);
    if (strcmp(how, "exit") == 0) exit(3);
    if (strcmp(how, "finish") == 0) steptrace_finish();
    if (strcmp(how, "abort") == 0) abort();
    if (strcmp(how, "SIGSEGV") == 0) (void)raise(SIGSEGV);
    if (strcmp(how, "SIGKILL") == 0) (void)raise(SIGKILL);
    _exit(3);
}

static void until_killed(void) {
    for (int index = 0;; index++) {
        STEPTRACE_END(begin("tick", index));
        if (index == 20000) CHECK(puts("wrapped") >= 0 && fflush(stdout) == 0);
    }
}

static int has_exited;

static void at_exit(void) { STEPTRACE_END(begin("atexit", 0)); }

__attribute__((destructor)) static void destructor(void) {
    if (has_exited) STEPTRACE_END(begin("destructor", 0));
}

static void of_key(void* unused) { STEPTRACE_END(begin("key", unused != NULL)); }

static void* set_key(void* key) {
    STEPTRACE_END(begin("thread", 0));
    CHECK(pthread_setspecific(*(pthread_key_t*)key, key) == 0);
    return NULL;
}

static void handlers(void) {
    pthread_key_t key;
    CHECK(atexit(at_exit) == 0 && pthread_key_create(&key, of_key) == 0);
    on_another_thread(set_key, &key);
    has_exited = 1;
}

static atomic_int running;

static void* record_for_ever(void* unused) {
    // A process that exits before any event has no recording.
    ticks(1);
    for (running++;;) {
        STEPTRACE_END(begin_transfer("transfer"));
        ticks(10);
    }
    return unused;
}

static void start_threads(int count) {
    pthread_t thread;
    for (int at = 0; at < count; at++)
        CHECK(pthread_create(&thread, NULL, record_for_ever, NULL) == 0);
    while (running < count)
        usleep(100);
}

static void exit_while_recording(void) { start_threads(4); }

static void wait_for(pid_t child) {
    int status = 0;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void fork_in_spans(void) {
    const steptrace_span inherited[] = {begin_transfer("parent"), begin("parent", 0), STEPTRACE_BEGIN_STEP(step, 1)};
    const pid_t child = fork();
    if (child == 0) {
        CHECK(!steptrace_has_started() && steptrace_configured_level(STEPTRACE_CATEGORY_USER) == 1);
        const steptrace_span own[] = {begin_transfer("child"), begin("child", 0), STEPTRACE_BEGIN_STEP(step, 2)};
        for (size_t at = 0; at < COUNT(inherited); at++) {
            steptrace_field(inherited[at], steptrace_string("from_child"), steptrace_bool(true));
            steptrace_end(inherited[at]);
        }
        STEPTRACE_END(begin("last", 0));
        for (size_t at = COUNT(own); at-- > 0;)
            steptrace_end(own[at]);
        CHECK(steptrace_has_started() && !steptrace_is_open(STEPTRACE_CATEGORY_USER, 2));
        steptrace_finish();
        _exit(0);
    }
    wait_for(child);
    for (size_t at = COUNT(inherited); at-- > 0;)
        steptrace_end(inherited[at]);
}

static void fork_while_recording(void) {
    start_threads(2);
    for (int index = 0; index < 20; index++) {
        const pid_t child = fork();
        if (child == 0) {
            STEPTRACE_SITE(new_site, REGION, .name = "child");
            steptrace_end(steptrace_detach(STEPTRACE_BEGIN(new_site)));
            _exit(0);
        }
        wait_for(child);
    }
}

// Stands in front of the C library's allocator, to tell whether a signal handler has called it.
static _Thread_local volatile int allocations;
void* __libc_malloc(size_t bytes);               // NOLINT(bugprone-reserved-identifier)
void* __libc_calloc(size_t count, size_t bytes); // NOLINT(bugprone-reserved-identifier)

void* malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }

void* calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }

static volatile sig_atomic_t handled;

static void handler(int number) {
    // This is their first use.
    STEPTRACE_SITE(region, REGION, .name = "handler", .fields = "index, text");
    STEPTRACE_SITE(own_step, STEP, .options = "session");
    const int before = allocations;
    const steptrace_span in_step = STEPTRACE_BEGIN_STEP(own_step, (uint64_t)handled, steptrace_string("signals"));
    const steptrace_span span = STEPTRACE_BEGIN(region, steptrace_int(handled), steptrace_string("caf\xe9"));
    STEPTRACE_END(begin_transfer("handler's transfer"));
    STEPTRACE_END(span);
    STEPTRACE_END(in_step);
    if (allocations != before) _exit(number);
    handled++;
}

static void signals(void) {
    const int before = allocations;
    int loops = 0;
    STEPTRACE_END(begin("first", 0));
    CHECK(allocations > before && sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
    CHECK(raise(SIGALRM) == 0 && setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
    for (; handled < 300; loops++) {
        const steptrace_span span = begin("loop", loops), detached = begin_transfer("loop's transfer");
        STEPTRACE_END(detached);
        STEPTRACE_END(span);
    }
    CHECK(signal(SIGALRM, SIG_IGN) != SIG_ERR);
    printf("%d\n", 1 + 2 * loops + 3 * handled);
}

static void* record_when_cancelled(void* has_returned) {
    CHECK(pthread_cancel(pthread_self()) == 0);
    ticks(5000);
    *(int*)has_returned = 1;
    pthread_testcancel();
    *(int*)has_returned = 2;
    return NULL;
}

static void cancellation(void) {
    int has_returned = 0;
    on_another_thread(record_when_cancelled, &has_returned);
    CHECK(has_returned == 1);
}

int main(int count, char** words) {
    static const struct test_case cases[] = {
        CASE(death),         CASE(until_killed),         CASE(handlers), CASE(exit_while_recording),
        CASE(fork_in_spans), CASE(fork_while_recording), CASE(signals),  CASE(cancellation)};
    return count > 1 ? run_case(words, cases, COUNT(cases)) : 2;
}
