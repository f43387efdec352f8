// What the test programs share. The first argument of each names the function to run.
#pragma once

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check((condition) != 0, #condition, __LINE__)
#define CASE(function) \
    { #function, function }
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct test_case {
    const char* name;
    void (*run)(void);
};

// The arguments that follow the case.
static char** arguments;

static inline void check(int holds, const char* condition, int line) {
    if (!holds) {
        (void)fprintf(stderr, "line %d: %s\n", line, condition);
        _exit(1);
    }
}

static inline void on_another_thread(void* (*work)(void*), void* argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static inline int run_case(char** words, const struct test_case* cases, size_t count) {
    arguments = words + 2;
    for (size_t at = 0; at < count; at++) {
        if (strcmp(words[1], cases[at].name) == 0) {
            cases[at].run();
            return 0;
        }
    }
    return 2;
}
