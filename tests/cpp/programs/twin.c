// Records every kind of event, as twin.cpp and tests/interop/fixtures/src/bin/twin.rs do.
#include <steptrace.h>

#include <pthread.h>

#define TEXT steptrace_string

static const uint64_t start = 1800000000000000000;

struct handed_over {
    steptrace_span transfer, wait;
    steptrace_context context;
    steptrace_flow flow;
};

static void record_regions(void) {
    STEPTRACE_SITE(load, REGION, .name = "load", .category = STEPTRACE_CATEGORY_INPUT,
                   .fields = "rows, ratio, is_hot, layout, shape");
    STEPTRACE_SITE(inner, REGION, .category = STEPTRACE_CATEGORY_INNER, .level = 2, .options = "name");
    STEPTRACE_SITE(miss, INSTANT, .options = "name", .fields = "key");
    STEPTRACE_SITE(depth, COUNTER, .name = "depth", .options = "value");
    STEPTRACE_SITE(too_fine, REGION, .name = "too fine", .level = 3);
    const int64_t shape[] = {64, 10};

    const steptrace_span loading = STEPTRACE_BEGIN(load, steptrace_int(-3), steptrace_float(0.5), steptrace_bool(true),
                                                   TEXT("row"), steptrace_ints(shape, 2));
    const steptrace_span resharding = STEPTRACE_BEGIN(inner, TEXT("reshard_2"));
    STEPTRACE_RECORD(miss, steptrace_intern(TEXT("miss")), steptrace_uint(42));
    STEPTRACE_RECORD(depth, steptrace_int(3));
    steptrace_field(loading, TEXT("tokens"), steptrace_int(512));
    steptrace_set(loading, STEPTRACE_FACT_FAILED, TEXT("no rows"));
    STEPTRACE_END(resharding);
    STEPTRACE_END(loading);
    STEPTRACE_END(STEPTRACE_BEGIN(too_fine));
}

static void record_ops(void) {
    STEPTRACE_SITE(dense, ACTIVITY, .name = "dense", .op_type = "MatMul");
    STEPTRACE_SITE(relu, ACTIVITY, .name = "relu", .op_type = "Relu", .device = "/device:CPU:2", .level = 2);
    STEPTRACE_SITE(add, ACTIVITY, .op_type = "Add", .options = "name, label, level");
    steptrace_register_op(&dense, &dense_description, "train", (const char*[]){"x", "^init"}, 2, NULL);
    steptrace_register_op(&relu, &relu_description, "train", (const char*[]){"dense"}, 1, NULL);

    steptrace_span op = STEPTRACE_BEGIN(dense);
    steptrace_set(op, STEPTRACE_FACT_KERNEL_START, steptrace_none());
    const steptrace_allocation buffer = steptrace_allocate(op, TEXT("cpu"), 2560, 0);
    steptrace_set(op, STEPTRACE_FACT_KERNEL_END, steptrace_none());
    const steptrace_output output = {
        .dtype = STEPTRACE_DTYPE_F32,
        .shape = (const int64_t[]){64, 10},
        .dimensions = 2,
        .bytes = steptrace_uint(2560),
        .allocator = TEXT("cpu"),
        .allocated_bytes = steptrace_uint(4096),
        .allocation_id = 9,
        .alias_input = steptrace_uint(1),
    };
    steptrace_add_output(op, &output);
    steptrace_add_memory(op, &(steptrace_memory_use){TEXT("cpu"), 2560, 2000, 1000, 9000});
    steptrace_memory_stats(op, 16, 32);
    op = steptrace_begin_after(&relu, op, NULL, 0);
    const steptrace_value values[] = {TEXT("add"), TEXT("add = Add(relu)"), steptrace_uint(2)};
    op = steptrace_begin_after(&add, op, values, 3);
    steptrace_set(op, STEPTRACE_FACT_INPUT, TEXT("relu"));
    STEPTRACE_END(op);
    steptrace_release(buffer, 0);
}

static void record_device_work(void) {
    STEPTRACE_SITE(conv, ANNOTATION, .name = "conv", .op_type = "Conv2D", .device = "/device:GPU:0");
    STEPTRACE_SITE(launch, LAUNCH, .name = "winograd", .options = "correlation, device, stream");
    STEPTRACE_SITE(kernel, DEVICE_WORK, .name = "winograd", .device = "/device:GPU:0",
                   .options = "start, end, stream, correlation");

    const steptrace_span op = STEPTRACE_BEGIN(conv);
    STEPTRACE_RECORD(launch, steptrace_int(17), TEXT("/device:GPU:0"), steptrace_int(3));
    STEPTRACE_END(op);
    STEPTRACE_RECORD(kernel, steptrace_uint(start), steptrace_uint(start + 40000), steptrace_int(3), steptrace_int(17));
}

static steptrace_span record_communication(void) {
    STEPTRACE_SITE(sent, SENT, .name = "gradient", .options = "from, to, bytes, id");
    STEPTRACE_SITE(sending, SENDING, .name = "weights", .options = "from, to, bytes");
    STEPTRACE_SITE(all_reduce, COLLECTIVE, .name = "AllReduce", .options = "group, seq, size, rank, bytes");
    STEPTRACE_SITE(transfer, TRANSFER, .name = "gradient", .options = "from, to, id, method, details");

    STEPTRACE_RECORD(sent, TEXT("/task:1"), TEXT("/task:0"), steptrace_int(4096), steptrace_int(1));
    STEPTRACE_END(STEPTRACE_BEGIN(sending, TEXT("/task:0"), TEXT("/task:1"), steptrace_int(128)));
    STEPTRACE_END(STEPTRACE_BEGIN(all_reduce, TEXT("dp"), steptrace_int(12), steptrace_int(4), steptrace_int(2),
                                  steptrace_int(4096)));
    return STEPTRACE_BEGIN(transfer, TEXT("/task:1"), TEXT("/task:0"), steptrace_int(1), TEXT("Pull"), TEXT("rdma"));
}

static void* work(void* argument) {
    STEPTRACE_SITE(by_context, INSTANT, .name = "by context", .options = "step");
    STEPTRACE_SITE(run, REGION, .name = "prefetch", .category = STEPTRACE_CATEGORY_RUN_CLOSURE, .options = "follows");
    const struct handed_over* given = argument;

    steptrace_set_thread_name(TEXT("worker"));
    steptrace_set(given->transfer, STEPTRACE_FACT_BYTES, steptrace_uint(4096));
    STEPTRACE_END(given->transfer);
    STEPTRACE_END(given->wait);
    STEPTRACE_RECORD(by_context, steptrace_in_step(&given->context));
    const steptrace_stay stay = steptrace_enter(given->context);
    STEPTRACE_END(STEPTRACE_BEGIN(run, steptrace_follows(given->flow)));
    steptrace_leave(stay);
    return NULL;
}

int main(void) {
    STEPTRACE_SITE(train, STEP, .options = "session", .fields = "batch");
    STEPTRACE_SITE(waiting, REGION, .name = "wait", .category = STEPTRACE_CATEGORY_WAIT);
    STEPTRACE_SITE(prefetch, SCHEDULE, .name = "prefetch");
    STEPTRACE_SITE(plain_step, STEP, .name = "step");
    STEPTRACE_SITE(left_out, INSTANT, .name = "left out");

    steptrace_set_thread_name(TEXT("trainer"));
    steptrace_set_thread_device(TEXT("/device:CPU:1"));
    steptrace_span step = STEPTRACE_BEGIN_STEP(train, 7, TEXT("train"), steptrace_uint(64));
    record_regions();
    record_ops();
    record_device_work();

    struct handed_over given = {.transfer = record_communication(), .context = steptrace_current_context()};
    given.wait = steptrace_detach(STEPTRACE_BEGIN(waiting));
    given.flow = STEPTRACE_RECORD(prefetch);
    pthread_t worker = {0};
    if (pthread_create(&worker, NULL, work, &given) != 0 || pthread_join(worker, NULL) != 0) return 1;
    steptrace_field(step, TEXT("loss"), steptrace_float(0.25));
    STEPTRACE_END(step);

    step = steptrace_begin_step(&plain_step, 8, 0, NULL, 0, NULL);
    STEPTRACE_RECORD(left_out);
    STEPTRACE_END(step);
    return 0;
}
