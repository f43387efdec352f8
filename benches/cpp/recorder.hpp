// What main.cpp asks of the recorder that it is linked with.
#pragma once

#include <array>
#include <cstdint>
#include <string>

using Names = std::array<std::string, 64>;

/// Records `count` spans.
using Loop = void(std::uint64_t count, const Names& names);

/// With a literal as the name.
Loop static_names;
/// With the loop's index as a field.
Loop numbers;
/// With one of `names` after another.
Loop dynamic_names;

/// Returns once events are recorded, if `is_on`.
void start(bool is_on);

/// Returns once all events have left the process, or are in its files.
void finish();

/// Keeps the compiler from removing a loop, or from moving memory accesses across its body.
__attribute__((always_inline)) inline void opaque(std::uint64_t value) {
    __asm__ volatile("" : : "r"(value) : "memory");
}

/// Defines a `Loop`, the same for every recorder. The other arguments are the statements that begin its span.
#define DEFINE_LOOP(function, ...)                                                                      \
    __attribute__((noinline)) void function(std::uint64_t count, [[maybe_unused]] const Names& names) { \
        _Pragma("GCC unroll 1") for (std::uint64_t index = 0; index < count; ++index) {                 \
            __VA_ARGS__;                                                                                \
            opaque(index);                                                                              \
        }                                                                                               \
    }
