// Settings from code, the gate that follows them, and collectors.
#include <inttypes.h>
#include <steptrace.h>

#include "cases.h"

STEPTRACE_SITE(step, STEP, .options = "session");
STEPTRACE_SITE(coarse, REGION, .name = "coarse");
STEPTRACE_SITE(fine, REGION, .name = "fine", .category = STEPTRACE_CATEGORY_INNER, .level = 2);

static void both(void) {
    STEPTRACE_END(STEPTRACE_BEGIN(coarse));
    STEPTRACE_END(STEPTRACE_BEGIN(fine));
}

static void refused(const char* name, const char* value) {
    steptrace_error error;
    CHECK(!steptrace_start(false, &(steptrace_setting){name, value}, 1, &error));
    puts(error.message);
}

static void start(void) {
    both();
    CHECK(!steptrace_is_open(STEPTRACE_CATEGORY_DEFAULT, 1) && steptrace_recording_folder().data == NULL);
    refused("buffer", "lots");
    refused("bufer", "8M");
    refused("dir", "/dev/null/traces");
    const steptrace_setting settings[] = {
        {"filter", "1,inner=2"}, {"buffer", " 8 MiB "}, {"rank", "3"}, {"sample", "2"}};
    CHECK(steptrace_start(true, settings, COUNT(settings), NULL));
    refused("rank", "4");
    for (uint64_t id = 0; id < 2; id++) {
        const steptrace_span span = STEPTRACE_BEGIN_STEP(step, id);
        CHECK(span.id != 0 && steptrace_is_recording(span) == (id == 0));
        CHECK(steptrace_site_is_enabled(&fine) == (id == 0));
        both();
        STEPTRACE_END(span);
    }
    const steptrace_text folder = steptrace_recording_folder();
    printf("%.*s\n", (int)folder.size, folder.data);
    CHECK(steptrace_snapshot(arguments[0], 0, NULL));
}

static void gate(void) {
    both();
    CHECK(!steptrace_is_open(STEPTRACE_CATEGORY_INNER, 2));
    const steptrace_span span = steptrace_begin_step(&step, 1, 2, NULL, 0, NULL);
    both();
    steptrace_end(span);
    CHECK(!steptrace_is_open(STEPTRACE_CATEGORY_INNER, 2) && steptrace_set_filter("0,inner=2", NULL));
    CHECK(!steptrace_is_open(STEPTRACE_CATEGORY_USER, 1) && steptrace_is_enabled(STEPTRACE_CATEGORY_INNER, 2));
    both();
}

static void levels(void) {
    CHECK(steptrace_register(&fine, &fine_description, NULL) && !steptrace_has_started());
    printf("%d %d %d\n", steptrace_configured_level(STEPTRACE_CATEGORY_USER),
           steptrace_configured_level(STEPTRACE_CATEGORY_INNER),
           steptrace_configured_level(STEPTRACE_CATEGORY_DEFAULT));
}

static void print(const char* what, const steptrace_event* event) {
    printf("%s %" PRIu32 " %" PRIu32 " %.*s", what, event->kind, event->category, (int)event->name.size,
           event->name.data != NULL ? event->name.data : "");
    if (event->is_in_step) printf(" in %" PRIu64, event->step_id);
    for (const steptrace_attribute* it = event->attributes; it < event->attributes + event->attribute_count; it++) {
        const steptrace_data data = it->value.data;
        printf(" %.*s%c", (int)it->name.size, it->name.data, it->is_field ? '=' : ':');
        if (it->value.tag == STEPTRACE_VALUE_INT) printf("%" PRId64, data.i64);
        if (it->value.tag == STEPTRACE_VALUE_TEXT) printf("%.*s", (int)data.text.size, data.text.data);
        if (it->value.tag == STEPTRACE_VALUE_INTS) printf("[%" PRId64 "]", *(const int64_t*)data.list.items);
    }
    puts("");
}

static void on_begin(void* span_id, const steptrace_event* event) {
    *(uint64_t*)span_id = event->span_id;
    print("begin", event);
}

static void on_amend(void* span_id, const steptrace_event* event) {
    print(*(uint64_t*)span_id == event->span_id ? "amend" : "?", event);
}

static void on_end(void* span_id, const steptrace_event* event) {
    print(*(uint64_t*)span_id == event->span_id ? "end" : "?", event);
}

static void on_point(void* unused, const steptrace_event* event) { (void)unused, print("point", event); }

static void dispose(void* unused) { (void)unused, puts("dispose"); }

static void collector(void) {
    STEPTRACE_SITE(transfer, TRANSFER, .options = "name, from, to", .fields = "shape");
    STEPTRACE_SITE(sent, SENT, .name = "x", .options = "from, to");
    const steptrace_value a = steptrace_string("a"), b = steptrace_intern(steptrace_string("b"));
    const int64_t shape[] = {-4};
    uint64_t span_id = 0;
    both();
    const steptrace_collector callbacks = {
        STEPTRACE_ABI_VERSION, &span_id, on_begin, on_amend, on_end, on_point, dispose};
    const uint64_t id = steptrace_add_collector(&callbacks, "0,communication=1", NULL);
    const steptrace_span in_step = STEPTRACE_BEGIN_STEP(step, 7);
    const steptrace_span span = STEPTRACE_BEGIN(transfer, steptrace_string("x"), a, b, steptrace_ints(shape, 1));
    both();
    STEPTRACE_RECORD(sent, a, b);
    steptrace_remove_collector(id);
    steptrace_remove_collector(id);
    STEPTRACE_RECORD(sent, a, b);
    steptrace_field(span, steptrace_string("tries"), steptrace_int(2));
    steptrace_end(span);
    steptrace_end(in_step);
    steptrace_remove_collector(steptrace_add_collector(&(steptrace_collector){0}, "1", NULL));
    CHECK(!steptrace_is_open(STEPTRACE_CATEGORY_DEFAULT, 1));
}

int main(int count, char** words) {
    static const struct test_case cases[] = {CASE(start), CASE(gate), CASE(levels), CASE(collector)};
    return count > 1 ? run_case(words, cases, COUNT(cases)) : 2;
}
