/* The rest is inline: it tests the gate, makes values, and wraps the calls above in macros. */

#ifdef __cplusplus
extern "C" {
#endif

/* One word for each category. Read it only as `steptrace_is_open` does. */
extern __attribute__((visibility("default"))) uint32_t steptrace_gate[STEPTRACE_GATE_WORDS];

#ifdef __cplusplus
}
#endif

/* Define STEPTRACE_OFF to compile the macros to nothing. Their arguments are still type-checked. */
#ifdef STEPTRACE_OFF
#define STEPTRACE_COMPILED_IN 0
#else
#define STEPTRACE_COMPILED_IN 1
#endif

#ifdef __cplusplus
#define STEPTRACE_INLINE inline __attribute__((always_inline))
#define STEPTRACE_NULL nullptr
#define STEPTRACE_ZEROS {}
#else
#define STEPTRACE_INLINE static inline __attribute__((always_inline, unused))
#define STEPTRACE_NULL NULL
#define STEPTRACE_ZEROS {0}
#endif

/* Whether anyone might want such an event. With constant arguments this is one load and one comparison.
 * For STEPTRACE_CATEGORY_DEFAULT it tells whether any category is open. */
STEPTRACE_INLINE bool steptrace_is_open(uint32_t category, uint32_t level) {
#ifdef STEPTRACE_OFF
    (void)category;
    (void)level;
    return false;
#else
    const uint32_t *word = &steptrace_gate[category < STEPTRACE_GATE_WORDS ? category : 0];
    const uint32_t known_level = level < 1 ? 1 : level > STEPTRACE_MAX_LEVEL ? STEPTRACE_MAX_LEVEL : level;
    return __builtin_expect(__atomic_load_n(word, __ATOMIC_RELAXED) >= known_level << STEPTRACE_GATE_SHIFT, 0) != 0;
#endif
}

/* Whether the site has been registered, or refused. */
STEPTRACE_INLINE bool steptrace_is_registered(const steptrace_site *site) {
    return __atomic_load_n(&site->state, __ATOMIC_ACQUIRE) != STEPTRACE_NULL;
}

/* Values. Each borrows what it points to. */

STEPTRACE_INLINE steptrace_value steptrace_none(void) {
    const steptrace_value value = STEPTRACE_ZEROS;
    return value;
}

/* The unused bytes are not set. With zeros there, gcc builds each value aside and copies it, which stalls. */
#define STEPTRACE_DEFINE_VALUE_(function, parameters, value_tag, assignments) \
    STEPTRACE_INLINE steptrace_value function parameters {                   \
        steptrace_value value;                                               \
        value.tag = value_tag;                                               \
        assignments;                                                         \
        return value;                                                        \
    }

STEPTRACE_DEFINE_VALUE_(steptrace_uint, (uint64_t number), STEPTRACE_VALUE_UINT, value.data.u64 = number)
STEPTRACE_DEFINE_VALUE_(steptrace_int, (int64_t number), STEPTRACE_VALUE_INT, value.data.i64 = number)
STEPTRACE_DEFINE_VALUE_(steptrace_float, (double number), STEPTRACE_VALUE_FLOAT, value.data.f64 = number)
STEPTRACE_DEFINE_VALUE_(steptrace_bool, (bool is_true), STEPTRACE_VALUE_BOOL, value.data.u64 = is_true ? 1 : 0)
STEPTRACE_DEFINE_VALUE_(steptrace_chars, (const char *text, size_t size), STEPTRACE_VALUE_TEXT,
                       value.data.text.data = text; value.data.text.size = size)
STEPTRACE_DEFINE_VALUE_(steptrace_ints, (const int64_t *items, size_t count), STEPTRACE_VALUE_INTS,
                       value.data.list.items = items; value.data.list.count = count)
STEPTRACE_DEFINE_VALUE_(steptrace_uints, (const uint64_t *items, size_t count), STEPTRACE_VALUE_UINTS,
                       value.data.list.items = items; value.data.list.count = count)
STEPTRACE_DEFINE_VALUE_(steptrace_follows, (steptrace_flow flow), STEPTRACE_VALUE_FLOW, value.data.flow = flow)
STEPTRACE_DEFINE_VALUE_(steptrace_in_step, (const steptrace_context *context), STEPTRACE_VALUE_CONTEXT,
                       value.data.context = context)

#undef STEPTRACE_DEFINE_VALUE_

/* Text that ends in a NUL. Null is no value. */
STEPTRACE_INLINE steptrace_value steptrace_string(const char *text) {
    return text != STEPTRACE_NULL ? steptrace_chars(text, strlen(text)) : steptrace_none();
}

/* The macros for C. While their site is off, they call nothing and evaluate no argument. C++ has steptrace.hpp. */
#ifndef __cplusplus

/* Defines a static site, in a function or outside: STEPTRACE_SITE(load, REGION, .name = "load", .fields = "rows"); */
#define STEPTRACE_SITE(site, site_kind, ...)                                                                       \
    static const steptrace_description site##_description = {                                                      \
        .abi_version = STEPTRACE_ABI_VERSION, .kind = STEPTRACE_KIND_##site_kind, .file = __FILE__, .line = __LINE__, \
        __VA_ARGS__};                                                                                              \
    static steptrace_site site = {&site##_description, NULL}

/* STEPTRACE_BEGIN(site, values...) gives a steptrace_span. */
#define STEPTRACE_BEGIN(...) STEPTRACE_CALL_(steptrace_begin, steptrace_no_span_, __VA_ARGS__, steptrace_uint(0))

/* STEPTRACE_RECORD(site, values...) records a whole event, and gives a steptrace_flow. */
#define STEPTRACE_RECORD(...) STEPTRACE_CALL_(steptrace_record, steptrace_no_flow_, __VA_ARGS__, steptrace_uint(0))

/* STEPTRACE_BEGIN_STEP(site, id, values...) gives a steptrace_span. */
#define STEPTRACE_BEGIN_STEP(...) STEPTRACE_BEGIN_STEP_(__VA_ARGS__, steptrace_uint(0))

/* Makes the call only if the span has begun: STEPTRACE_WITH(span, steptrace_field, name, value); */
#define STEPTRACE_WITH(span, function, ...)                      \
    do {                                                         \
        const steptrace_span steptrace_span_ = (span);           \
        if (STEPTRACE_COMPILED_IN && steptrace_span_.id != 0) {  \
            function(steptrace_span_, __VA_ARGS__);              \
        }                                                        \
    } while (0)

/* Ends a span or a step. */
#define STEPTRACE_END(span)                                      \
    do {                                                         \
        const steptrace_span steptrace_span_ = (span);           \
        if (STEPTRACE_COMPILED_IN && steptrace_span_.id != 0) {  \
            steptrace_end(steptrace_span_);                      \
        }                                                        \
    } while (0)

/* These are calls so that no compiler warns of a result that is not used. */
STEPTRACE_INLINE steptrace_span steptrace_no_span_(void) { return (steptrace_span)STEPTRACE_ZEROS; }
STEPTRACE_INLINE steptrace_flow steptrace_no_flow_(void) { return (steptrace_flow)STEPTRACE_ZEROS; }

/* C11 wants at least one variable argument, so each list of values ends in one that is not counted. */
#define STEPTRACE_COUNT_(...) (sizeof((steptrace_value[]){__VA_ARGS__}) / sizeof(steptrace_value) - 1)
#define STEPTRACE_VALUES_(...) \
    (STEPTRACE_COUNT_(__VA_ARGS__) != 0 ? (steptrace_value[]){__VA_ARGS__} : NULL), STEPTRACE_COUNT_(__VA_ARGS__)
#define STEPTRACE_CALL_(function, otherwise, site, ...)                                                 \
    (STEPTRACE_COMPILED_IN && steptrace_is_open(site##_description.category, site##_description.level) \
         ? function(&site, STEPTRACE_VALUES_(__VA_ARGS__))                                              \
         : otherwise())
#define STEPTRACE_BEGIN_STEP_(site, id, ...)                                                          \
    (STEPTRACE_COMPILED_IN && steptrace_is_open(STEPTRACE_CATEGORY_STEP, 1)                           \
         ? steptrace_begin_step(&site, (id), STEPTRACE_SAMPLED, STEPTRACE_VALUES_(__VA_ARGS__), NULL) \
         : steptrace_no_span_())

#endif
