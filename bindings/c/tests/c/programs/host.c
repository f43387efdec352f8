// Loads and closes two plugins, and does not link libsteptrace itself.
#include <dlfcn.h>
#include <sys/wait.h>

#include "cases.h"

static void call(const char* path, void (*inside)(void)) {
    void* plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin != NULL);
    void (*work)(void (*)(void)) = NULL;
    *(void**)&work = dlsym(plugin, "work");
    work(inside);
    CHECK(dlclose(plugin) == 0 && dlopen(path, RTLD_NOW | RTLD_NOLOAD) == NULL);
}

static void call_second(void) { call(arguments[1], NULL); }

// The thread exits when neither plugin is loaded.
static void* call_both(void* unused) {
    call(arguments[0], call_second);
    return unused;
}

static void plugins(void) {
    on_another_thread(call_both, NULL);
    call_both(NULL);
    int status = 0;
    if (fork() == 0) exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

int main(int count, char** words) {
    static const struct test_case cases[] = {CASE(plugins)};
    return count > 1 ? run_case(words, cases, COUNT(cases)) : 2;
}
