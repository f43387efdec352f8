// Times one case of the recorder that it is linked with, in CPU time and over the floor: CASE on|off WARM_UP SLICES
//
// With no slices it only runs the warm-up, for counting instructions.
#include "recorder.hpp"

#include <algorithm>
#include <ctime>
#include <iostream>
#include <map>
#include <vector>

#ifdef __x86_64__
#include <x86intrin.h>
#endif

namespace {

constexpr std::uint64_t slice = 20'000;

std::uint64_t counter() {
#ifdef __x86_64__
    return __rdtsc();
#else
    std::uint64_t ticks = 0;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

__attribute__((noinline)) void floors(std::uint64_t count, const Names& /*names*/) {
    for (std::uint64_t index = 0; index < count; ++index) {
        const std::uint64_t before = counter();
        opaque(index);
        opaque(counter() - before);
    }
}

DEFINE_LOOP(nothing, )

double cpu_ns(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) * 1e9 + static_cast<double>(time.tv_nsec);
}

double slice_ns(Loop* loop, const Names& names) {
    const double before = cpu_ns(CLOCK_THREAD_CPUTIME_ID);
    loop(slice, names);
    return cpu_ns(CLOCK_THREAD_CPUTIME_ID) - before;
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

} // namespace

int main(int count, char** words) {
    const std::map<std::string, Loop*> cases = {
        {"nothing", nothing}, {"static", static_names}, {"number", numbers}, {"dynamic", dynamic_names}};
    if (count != 5 || cases.count(words[1]) == 0) return 2;
    Loop* const loop = cases.at(words[1]);
    const bool is_on = words[2] == std::string("on");
    const std::uint64_t warm_up = std::stoull(words[3]);
    const std::uint64_t slices = std::stoull(words[4]);
    Names names;
    for (std::size_t index = 0; index < names.size(); ++index) {
        names[index] = "encoder/layer_" + std::to_string(10 + index) + "/attention/dot_1";
    }

    start(is_on);
    const double process_before = cpu_ns(CLOCK_PROCESS_CPUTIME_ID);
    loop(warm_up, names);
    if (slices == 0) return 0;
    std::vector<double> ratios;
    std::vector<double> floor_ns;
    double all_floors_ns = 0;
    for (std::uint64_t index = 0; index < slices; ++index) {
        floor_ns.push_back(slice_ns(floors, names));
        all_floors_ns += floor_ns.back();
        ratios.push_back(slice_ns(loop, names) / floor_ns.back());
    }
    if (is_on) finish();
    const double process_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - process_before - all_floors_ns;
    const std::uint64_t spans = warm_up + slices * slice;
    const double one_floor_ns = median(floor_ns) / slice;
    std::cout << "spans=" << spans << " floor_ns=" << one_floor_ns << " thread=" << median(ratios)
              << " process=" << process_ns / static_cast<double>(spans) / one_floor_ns << '\n';
}
