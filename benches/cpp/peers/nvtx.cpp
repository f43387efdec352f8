// NVIDIA's own header, in a program that knows nothing of steptrace. peers.py sets NVTX_INJECTION64_PATH.
#include "../recorder.hpp"

#include <nvtx3/nvToolsExt.h>

namespace {

struct Range {
    explicit Range(const char* name) { nvtxRangePushA(name); }

    Range(const char* name, std::uint64_t number) {
        nvtxEventAttributes_t attributes{};
        attributes.version = NVTX_VERSION;
        attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
        attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
        attributes.message.ascii = name;
        attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
        attributes.payload.ullValue = number;
        nvtxRangePushEx(&attributes);
    }

    ~Range() { nvtxRangePop(); }
};

} // namespace

DEFINE_LOOP(static_names, const Range range("span"))
DEFINE_LOOP(numbers, const Range range("span", index))
DEFINE_LOOP(dynamic_names, const Range range(names[index % names.size()].c_str()))

void start(bool /*is_on*/) { nvtxInitialize(nullptr); }

void finish() {}
