// Prints how many slices end in trace.pftrace.
#include <perfetto.h>

#include <fstream>
#include <iostream>
#include <sstream>

int main() {
    namespace protos = perfetto::protos::pbzero;
    std::ostringstream file;
    file << std::ifstream("trace.pftrace", std::ios::binary).rdbuf();
    const std::string bytes = file.str();
    const protos::Trace::Decoder trace(bytes);
    std::uint64_t ends = 0;
    for (auto item = trace.packet(); item; ++item) {
        const protos::TracePacket::Decoder packet(*item);
        ends += protos::TrackEvent::Decoder(packet.track_event()).type() == protos::TrackEvent::TYPE_SLICE_END ? 1 : 0;
    }
    std::cout << ends << '\n';
}
