// Tracy's client, linked statically, which sends its zones to tracy_sink.cpp. As it is usually built, it has no off.
#include "../recorder.hpp"

#include <tracy/Tracy.hpp>

#include <thread>

DEFINE_LOOP(static_names, ZoneScopedN("span"))
DEFINE_LOOP(numbers, ZoneScopedN("span"); ZoneValue(index))
DEFINE_LOOP(dynamic_names, ZoneScoped; const std::string& name = names[index % names.size()];
            ZoneName(name.data(), name.size()))

void start(bool /*is_on*/) {
    while (!TracyIsConnected) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

void finish() {
    tracy::GetProfiler().RequestShutdown();
    while (!tracy::GetProfiler().HasShutdownFinished()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}
