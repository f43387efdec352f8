// Knows nothing of steptrace. It loads two plugins, calls one inside the other, unloads both, and does it again.
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

typedef void work_function(int round, void (*inside)(void));

static work_function* works[2];

static void call_inner(void) { works[1](-1, NULL); }

int main(int count, char** words) {
    for (int round = 0; round < 2 && count == 3; ++round) {
        void* plugins[2];
        for (int index = 0; index < 2; ++index) {
            plugins[index] = dlopen(words[1 + index], RTLD_NOW | RTLD_LOCAL);
            if (plugins[index] == NULL) return 1;
            void* const work = dlsym(plugins[index], "work");
            memcpy(&works[index], &work, sizeof work);
        }
        works[0](round, call_inner);
        for (int index = 0; index < 2; ++index) {
            if (dlclose(plugins[index]) != 0 || dlopen(words[1 + index], RTLD_NOW | RTLD_NOLOAD) != NULL) return 2;
        }
    }
    return 0;
}
