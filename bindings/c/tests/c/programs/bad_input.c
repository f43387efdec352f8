// Mistakes that C lets a caller make.
#include <errno.h>
#include <steptrace.h>

#include "cases.h"

STEPTRACE_SITE(step, STEP, .options = "session");
STEPTRACE_SITE(named, REGION, .options = "name", .fields = "value");

static steptrace_span begin(const char* name) { return STEPTRACE_BEGIN(named, steptrace_string(name)); }

static steptrace_span begin_step(uint64_t id) { return STEPTRACE_BEGIN_STEP(step, id); }

// Makes every call that takes a span.
static void misuse(steptrace_span span) {
    const steptrace_value text = steptrace_string("misused");
    steptrace_field(span, text, text);
    for (uint32_t fact = 0; fact < 20; fact++)
        steptrace_set(span, fact, text);
    steptrace_add_output(span, &(steptrace_output){0});
    steptrace_add_memory(span, &(steptrace_memory_use){0});
    steptrace_memory_stats(span, 1, 2);
    steptrace_release(steptrace_allocate(span, text, 1, 0), 0);
    CHECK(steptrace_flow_from(span).opaque[0] == 0 && !steptrace_is_recording(span));
    steptrace_end(steptrace_detach(span));
    steptrace_end(steptrace_begin_after(NULL, span, NULL, 0));
    steptrace_end(span);
}

static void fill_blocks(void) {
    for (int at = 0; at < 5000; at++)
        steptrace_end(begin("filler"));
}

static void ignore_event(void* user, const steptrace_event* event) { (void)user, (void)event; }

static void twice(void) {
    if (arguments[0] != NULL) {
        CHECK(steptrace_add_collector(&(steptrace_collector){.begin = ignore_event}, "1", NULL) != 0);
    }
    const steptrace_span moved = begin("ended"), moved_step = begin_step(1);
    const steptrace_span ended[] = {
        begin("ended"), begin_step(2), steptrace_detach(moved), steptrace_detach(moved_step), moved, moved_step};
    for (size_t at = 0; at < COUNT(ended); at++)
        steptrace_end(ended[at]);
    const steptrace_stay left = steptrace_enter(steptrace_context_of_id(3));
    steptrace_leave(left);
    // These take the places of those that have ended.
    const steptrace_span bystanders[] = {steptrace_detach(begin_step(4)), begin_step(5), begin("bystander"),
                                         begin("bystander"), steptrace_detach(begin("bystander"))};
    for (int round = 0; round < 2; round++) {
        for (size_t at = 0; at < COUNT(ended); at++)
            misuse(ended[at]);
        steptrace_leave(left);
        fill_blocks();
    }
    steptrace_end(begin("last"));
    for (size_t at = COUNT(bystanders); at-- > 0;)
        steptrace_end(bystanders[at]);
}

static steptrace_span of_main[2];
static steptrace_stay stay_of_main;

static void* meddle(void* unused) {
    // These have the same numbers on this thread as the others have on theirs.
    const steptrace_span own[] = {begin("bystander"), begin_step(2)};
    const steptrace_stay stay = steptrace_enter(steptrace_context_of_id(5));
    misuse(of_main[0]);
    misuse(of_main[1]);
    steptrace_leave(stay_of_main);
    steptrace_end(begin("last"));
    steptrace_leave(stay);
    steptrace_end(own[1]);
    steptrace_end(own[0]);
    return unused;
}

static void* leak(void* span) {
    *(steptrace_span*)span = begin("leaked");
    return NULL;
}

static void another_thread(void) {
    of_main[0] = begin("bystander");
    of_main[1] = begin_step(1);
    stay_of_main = steptrace_enter(steptrace_context_of_id(9));
    on_another_thread(meddle, NULL);
    steptrace_leave(stay_of_main);
    steptrace_end(of_main[1]);
    steptrace_end(of_main[0]);
    steptrace_span leaked;
    on_another_thread(leak, &leaked);
    misuse(leaked);
}

static void garbage(void) {
    const steptrace_span bystander = begin("bystander"), detached = steptrace_detach(begin("bystander"));
    uint64_t random = 1;
    for (int round = 0; round < 300; round++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        const uint64_t owners[] = {random, 0, bystander.owner, detached.owner};
        const steptrace_span span = {round % 3 != 0 ? random : random >> 44 | 1U << 20, owners[round % 4]};
        misuse(span);
        steptrace_leave((steptrace_stay){span.id, span.owner});
        steptrace_remove_collector(random);
    }
    steptrace_end(begin("last"));
    steptrace_end(detached);
    steptrace_end(bystander);
}

static void nulls(void) {
    const steptrace_value values[] = {steptrace_string(NULL),
                                      steptrace_chars(NULL, 5),
                                      steptrace_ints(NULL, 5),
                                      steptrace_uints(NULL, 5),
                                      steptrace_in_step(NULL),
                                      {.tag = STEPTRACE_VALUE_NAME},
                                      {.tag = 1000}};
    steptrace_site empty = {0};
    steptrace_error error;
    errno = EDOM;
    const steptrace_span span = begin("span");
    for (size_t at = 0; at < COUNT(values); at++) {
        STEPTRACE_END(STEPTRACE_BEGIN(named, steptrace_string("no value"), values[at]));
        steptrace_field(span, values[at], steptrace_uint(1));
        steptrace_field(span, steptrace_string("field"), values[at]);
        steptrace_set_thread_name(values[at]);
        steptrace_set_thread_device(values[at]);
        CHECK(steptrace_intern(values[at]).tag == STEPTRACE_VALUE_NONE);
    }
    steptrace_add_output(span, NULL);
    steptrace_add_memory(span, NULL);
    steptrace_add_output(span, &(steptrace_output){.dimensions = 3});
    steptrace_end(span);
    steptrace_end(steptrace_begin(&named, NULL, 2));
    CHECK(steptrace_begin(NULL, NULL, 0).id == 0 && steptrace_begin(&empty, NULL, 0).id == 0);
    CHECK(steptrace_begin_step(NULL, 1, 1, NULL, 0, NULL).id == 0 && steptrace_record(NULL, NULL, 1).opaque[0] == 0);
    CHECK(!steptrace_site_is_enabled(NULL));
    CHECK(!steptrace_register(NULL, &named_description, &error) && !steptrace_register(&empty, NULL, &error));
    CHECK(steptrace_register_op(&empty, &named_description, NULL, NULL, 3, &error));
    CHECK(!steptrace_start(true, NULL, 1, &error) && !steptrace_start(true, &(steptrace_setting){0}, 1, &error));
    CHECK(!steptrace_set_filter(NULL, &error) && !steptrace_snapshot(NULL, 0, &error));
    CHECK(steptrace_add_collector(NULL, "1", &error) == 0);
    CHECK(steptrace_add_collector(&(steptrace_collector){0}, NULL, &error) == 0);
    CHECK(errno == EDOM);
}

static void texts(void) {
    STEPTRACE_SITE(latin1, REGION, .name = "caf\xe9", .fields = "cl\xe9, cut");
    static char very_long[1 << 20];
    STEPTRACE_END(STEPTRACE_BEGIN(latin1, steptrace_string("\xff\xfe!"), steptrace_chars("né", 2)));
    steptrace_end(begin("dynamic \xc0\x80"));
    for (size_t at = 0; at + 3 < sizeof very_long; at += 3)
        memcpy(very_long + at, "€", 3);
    STEPTRACE_END(STEPTRACE_BEGIN(named, steptrace_string("long"), steptrace_string(very_long)));
    memset(very_long, 0xff, sizeof very_long - 1);
    STEPTRACE_SITE(many, REGION, .name = "many", .fields = "a, b, c, d");
    const steptrace_value bad = steptrace_string(very_long);
    STEPTRACE_END(STEPTRACE_BEGIN(many, bad, bad, bad, bad));
}

static void refused(steptrace_description description) {
    steptrace_site site = {0};
    steptrace_error error;
    CHECK(!steptrace_register(&site, &description, &error) && steptrace_begin(&site, NULL, 0).id == 0);
    puts(error.message);
}

static void descriptions(void) {
    STEPTRACE_SITE(unknown, REGION, .name = "unknown category", .category = 99, .level = 0);
    STEPTRACE_SITE(spare, REGION, .name = "unknown category", .category = STEPTRACE_GATE_WORDS - 1);
    STEPTRACE_SITE(finest, REGION, .name = "too fine", .level = 1000);
    STEPTRACE_SITE(misspelt, TRANSFER, .name = "x", .options = "from, to, byts");
    for (int round = 0; round < 2; round++) {
        STEPTRACE_END(STEPTRACE_BEGIN(unknown));
        STEPTRACE_END(STEPTRACE_BEGIN(spare));
        STEPTRACE_END(STEPTRACE_BEGIN(finest));
        STEPTRACE_END(STEPTRACE_BEGIN(misspelt));
    }
    refused((steptrace_description){.kind = 99, .name = "a", .file = "a.c", .line = 3});
    refused((steptrace_description){.kind = STEPTRACE_KIND_RELEASE, .name = "b"});
    refused((steptrace_description){.kind = STEPTRACE_KIND_COLLECTIVE, .name = "c", .options = "group"});
    refused((steptrace_description){.name = "d",
                                    .fields = "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s,t,u,v,w,x,y,z,A,B,C,D,E,F,G"});
    // A step and a region, each at the other's function.
    CHECK(STEPTRACE_BEGIN(step).id == 0 && STEPTRACE_BEGIN_STEP(named, 1).id == 0);
}

static void missing_values(void) {
    const char* options[] = {"name",
                             "name, op_type",
                             "name, op_type",
                             "name",
                             "name, from, to",
                             "name, group, seq",
                             "name, device, start, end",
                             "name",
                             "name, value",
                             "name, from, to",
                             "name",
                             "name, correlation",
                             NULL,
                             "name, from, to"};
    const steptrace_value none = steptrace_none(), wrong = steptrace_float(-1);
    const steptrace_value values[][4] = {{none, none, none, none}, {wrong, wrong, wrong, wrong}};
    for (uint32_t kind = 0; kind < COUNT(options); kind++) {
        steptrace_site site = {&(steptrace_description){.kind = kind, .options = options[kind]}, NULL};
        for (size_t round = 0; round < 3 && options[kind] != NULL; round++) {
            const steptrace_value* given = round < 2 ? values[round] : NULL;
            steptrace_end(kind == STEPTRACE_KIND_STEP
                              ? steptrace_begin_step(&site, round, STEPTRACE_SAMPLED, given, 4, NULL)
                              : steptrace_begin(&site, given, 4));
        }
    }
}

static void newer_header(void) {
    const struct {
        steptrace_description known;
        uint64_t later_fields[4];
    } description = {{.abi_version = STEPTRACE_ABI_VERSION + 1,
                      .name = "newer",
                      .category = 17,
                      .options = "later_option",
                      .fields = "later_type, rows"},
                     {1, 2, 3, 4}};
    steptrace_site site = {&description.known, NULL};
    const steptrace_value values[] = {
        steptrace_uint(1), {.tag = 11, .data.u64 = 1}, steptrace_uint(64), steptrace_uint(2)};
    const steptrace_span span = steptrace_begin(&site, values, COUNT(values));
    steptrace_set(span, 1000, values[0]);
    steptrace_end(span);
    CHECK(steptrace_abi_version() == STEPTRACE_ABI_VERSION);
}

int main(int count, char** words) {
    static const struct test_case cases[] = {CASE(twice),          CASE(another_thread), CASE(garbage),
                                             CASE(nulls),          CASE(texts),          CASE(descriptions),
                                             CASE(missing_values), CASE(newer_header)};
    return count > 1 ? run_case(words, cases, COUNT(cases)) : 2;
}
