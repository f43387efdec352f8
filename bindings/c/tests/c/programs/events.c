// Each kind of event, and each thing that can be added to one.
#include <steptrace.h>

#include "cases.h"

STEPTRACE_SITE(step, STEP, .options = "session", .fields = "batch");
STEPTRACE_SITE(named, REGION, .options = "name");

static steptrace_span begin(const char* name) { return STEPTRACE_BEGIN(named, steptrace_string(name)); }

static void values(void) {
    STEPTRACE_SITE(load, REGION, .name = "load", .category = STEPTRACE_CATEGORY_INPUT,
                   .fields = "rows, offset, ratio, is_last, layout, interned, shape, ids, empty, absent, missing");
    const int64_t shape[] = {64, -1};
    const uint64_t ids[] = {UINT64_MAX};
    const steptrace_value interned = steptrace_intern(steptrace_string("naïve"));
    // The first event of a site takes another path than the later ones.
    for (int round = 0; round < 2; round++) {
        const steptrace_span span =
            STEPTRACE_BEGIN(load, steptrace_uint(64), steptrace_int(-3), steptrace_float(0.5), steptrace_bool(true),
                            steptrace_chars("row-major", 3), interned, steptrace_ints(shape, 2),
                            steptrace_uints(ids, 1), steptrace_chars(NULL, 0), steptrace_none());
        STEPTRACE_WITH(span, steptrace_field, steptrace_string("tokens"), steptrace_uint(1));
        STEPTRACE_WITH(span, steptrace_field, steptrace_string("tokens"), steptrace_uint(512));
        STEPTRACE_WITH(span, steptrace_field, interned, steptrace_string("yes"));
        STEPTRACE_END(span);
    }
}

static void kinds(void) {
    STEPTRACE_SITE(transfer, TRANSFER, .options = "name, from, to");
    STEPTRACE_SITE(sent, SENT, .name = "sent", .options = "from, to, bytes");
    STEPTRACE_SITE(sending, SENDING, .name = "sending", .options = "from, to, id");
    STEPTRACE_SITE(collective, COLLECTIVE, .name = "AllReduce", .options = "group, seq, size");
    STEPTRACE_SITE(conv, ANNOTATION, .name = "conv", .op_type = "Conv2D");
    STEPTRACE_SITE(launch, LAUNCH, .name = "launch", .options = "correlation");
    STEPTRACE_SITE(kernel, DEVICE_WORK, .name = "kernel", .device = "/device:GPU:0",
                   .options = "start, end, correlation");
    STEPTRACE_SITE(instant, INSTANT, .name = "instant");
    STEPTRACE_SITE(counter, COUNTER, .name = "depth", .options = "value");
    const steptrace_value a = steptrace_string("a"), b = steptrace_string("b");
    const steptrace_span in_step = STEPTRACE_BEGIN_STEP(step, 7, steptrace_string("train"), steptrace_uint(64));
    const steptrace_span receive = STEPTRACE_BEGIN(transfer, steptrace_string("gradient"), a, b);
    STEPTRACE_RECORD(sent, a, b, steptrace_uint(8));
    STEPTRACE_WITH(receive, steptrace_set, STEPTRACE_FACT_BYTES, steptrace_uint(4096));
    STEPTRACE_END(receive);
    STEPTRACE_END(STEPTRACE_BEGIN(sending, a, b, steptrace_uint(2)));
    STEPTRACE_END(STEPTRACE_BEGIN(collective, steptrace_string("dp"), steptrace_uint(12), steptrace_uint(4)));
    const steptrace_span op = STEPTRACE_BEGIN(conv);
    STEPTRACE_RECORD(launch, steptrace_uint(17));
    STEPTRACE_END(op);
    STEPTRACE_RECORD(instant);
    STEPTRACE_RECORD(counter, steptrace_float(2.5));
    STEPTRACE_END(in_step);
    STEPTRACE_RECORD(kernel, steptrace_uint(1800000000000000000), steptrace_uint(1800000000000040000),
                     steptrace_uint(17));
}

static void marks(void) {
    const char* names[] = {"failed", "panicked", "cleanup", "cancelled"};
    for (uint32_t at = 0; at < COUNT(names); at++) {
        const steptrace_span span = begin(names[at]);
        steptrace_set(span, STEPTRACE_FACT_FAILED + at, steptrace_string("out of memory"));
        steptrace_end(span);
    }
}

static void* release(void* allocation) {
    steptrace_release(*(steptrace_allocation*)allocation, 0);
    return NULL;
}

static void ops(void) {
    steptrace_site sites[2] = {{0}};
    for (int at = 0; at < 2; at++) {
        // Nothing of the description has to last.
        char name[] = "dense?";
        name[5] = (char)('0' + at);
        const char* inputs[] = {"x", "^weights"};
        const steptrace_description description = {.kind = STEPTRACE_KIND_ACTIVITY, .name = name, .op_type = "MatMul"};
        CHECK(steptrace_register_op(&sites[at], &description, "train", inputs, 2, NULL));
        name[0] = '?';
    }
    steptrace_set_thread_device(steptrace_string("/device:CPU:3"));
    const steptrace_span op = steptrace_begin_after(&sites[1], steptrace_begin(&sites[0], NULL, 0), NULL, 0);
    const steptrace_value cpu = steptrace_string("cpu");
    const int64_t shape[] = {64, 10};
    steptrace_set(op, STEPTRACE_FACT_KERNEL_START, steptrace_none());
    steptrace_allocation buffer = steptrace_allocate(op, cpu, 2560, 0);
    steptrace_set(op, STEPTRACE_FACT_KERNEL_END, steptrace_none());
    steptrace_add_output(op, &(steptrace_output){.slot = 1,
                                                 .dtype = STEPTRACE_DTYPE_F16,
                                                 .shape = shape,
                                                 .dimensions = 2,
                                                 .bytes = steptrace_uint(2560),
                                                 .allocator = cpu,
                                                 .allocated_bytes = steptrace_uint(4096),
                                                 .allocation_id = 9});
    steptrace_add_memory(op, &(steptrace_memory_use){cpu, 1, 2, 3, 4});
    steptrace_memory_stats(op, 5, 6);
    steptrace_end(op);
    on_another_thread(release, &buffer);
}

static struct {
    steptrace_context context;
    steptrace_flow flow;
    steptrace_span request, step;
} handed;

static void* worker(void* unused) {
    STEPTRACE_SITE(run, REGION, .name = "run", .options = "follows");
    steptrace_set_thread_name(steptrace_string("a worker with a long name"));
    const steptrace_stay stay = steptrace_enter(handed.context);
    STEPTRACE_END(STEPTRACE_BEGIN(run, steptrace_follows(handed.flow)));
    steptrace_leave(stay);
    steptrace_end(begin("after leaving"));
    steptrace_field(handed.request, steptrace_string("status"), steptrace_uint(200));
    steptrace_end(handed.request);
    steptrace_set(handed.step, STEPTRACE_FACT_FAILED, steptrace_string("late"));
    steptrace_end(handed.step);
    return unused;
}

static void threads(void) {
    STEPTRACE_SITE(schedule, SCHEDULE, .name = "schedule");
    uint64_t id = 0;
    handed.step = steptrace_begin_step(&step, 7, STEPTRACE_SAMPLED, NULL, 0, &handed.context);
    CHECK(steptrace_context_id(steptrace_current_context(), &id) && id == 7);
    handed.flow = STEPTRACE_RECORD(schedule);
    handed.request = steptrace_detach(begin("request"));
    handed.step = steptrace_detach(handed.step);
    CHECK(!steptrace_context_id(steptrace_current_context(), NULL));
    on_another_thread(worker, NULL);
    CHECK(!steptrace_is_recording(handed.request));
}

static void choices(void) {
    STEPTRACE_SITE(chosen, REGION, .options = "name, category, level, step");
    const steptrace_value wait = steptrace_uint(STEPTRACE_CATEGORY_WAIT);
    steptrace_context context;
    const steptrace_span detached =
        steptrace_detach(steptrace_begin_step(&step, 3, STEPTRACE_SAMPLED, NULL, 0, &context));
    STEPTRACE_END(
        STEPTRACE_BEGIN(chosen, steptrace_string("by context"), wait, steptrace_uint(2), steptrace_in_step(&context)));
    STEPTRACE_END(
        STEPTRACE_BEGIN(chosen, steptrace_string("by id"), steptrace_none(), steptrace_none(), steptrace_uint(3)));
    STEPTRACE_END(STEPTRACE_BEGIN(chosen, steptrace_string("too fine"), wait, steptrace_uint(3)));
    steptrace_end(detached);
}

static void many_open(void) {
    enum { SPANS = 5000 };
    static steptrace_span nested[SPANS], detached[SPANS];
    for (int at = 0; at < SPANS; at++) {
        nested[at] = begin("nested");
        detached[at] = steptrace_detach(begin("detached"));
    }
    for (int at = SPANS - 1; at >= 0; at--) {
        steptrace_end(nested[at]);
        steptrace_end(detached[at]);
    }
}

// The first event of a site takes the general path, and the later ones its hot path.
static void hot_paths(void) {
    STEPTRACE_SITE(bare, REGION, .name = "bare");
    STEPTRACE_SITE(op, ACTIVITY, .options = "name, op_type", .fields = "text, missing");
    STEPTRACE_SITE(transfer, TRANSFER, .options = "name, from, to, bytes");
    STEPTRACE_SITE(counter, COUNTER, .options = "value, name");
    const steptrace_value a = steptrace_string("a"), b = steptrace_intern(steptrace_string("b"));
    for (int round = 0; round < 3; round++) {
        const steptrace_value of_op[] = {a, b, steptrace_string("naïve")};
        const steptrace_span first = STEPTRACE_BEGIN(bare),
                             detached = STEPTRACE_BEGIN(transfer, a, a, b, steptrace_int(8));
        const steptrace_span second = steptrace_begin_after(&op, first, of_op, 3);
        STEPTRACE_RECORD(counter, steptrace_float(0.5), b);
        STEPTRACE_RECORD(counter, steptrace_int(-1));
        // The first has ended, so this ends nothing.
        steptrace_end(steptrace_begin_after(&named, first, &a, 1));
        STEPTRACE_END(STEPTRACE_BEGIN(named, b));
        STEPTRACE_END(STEPTRACE_BEGIN(named, steptrace_uint(1)));
        steptrace_end(second);
        steptrace_end(detached);
    }
}

static int evaluated;

static steptrace_value counted(void) { return steptrace_int(++evaluated); }

static void off(void) {
    STEPTRACE_SITE(region, REGION, .name = "region", .fields = "index");
    STEPTRACE_SITE(instant, INSTANT, .name = "instant", .fields = "index");
    // The gate starts open, so that the first event can read the environment.
    STEPTRACE_END(STEPTRACE_BEGIN(region));
    const steptrace_span span = STEPTRACE_BEGIN(region, counted());
    STEPTRACE_WITH(span, steptrace_field, counted(), counted());
    STEPTRACE_END(span);
    STEPTRACE_RECORD(instant, counted());
    STEPTRACE_END(STEPTRACE_BEGIN_STEP(step, (uint64_t)++evaluated, counted()));
    CHECK(evaluated == 0 && !steptrace_is_registered(&region));
}

int main(int count, char** words) {
#ifdef STEPTRACE_OFF
    static const struct test_case cases[] = {CASE(off)};
#else
    static const struct test_case cases[] = {CASE(values),  CASE(kinds),     CASE(marks),     CASE(ops), CASE(threads),
                                             CASE(choices), CASE(many_open), CASE(hot_paths), CASE(off)};
#endif
    return count > 1 ? run_case(words, cases, COUNT(cases)) : 2;
}
