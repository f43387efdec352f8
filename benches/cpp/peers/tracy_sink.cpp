// Stands in for Tracy's server: takes a client's stream on loopback, and prints how many zones end in it.
#include <common/TracyProtocol.hpp>
#include <common/TracyQueue.hpp>
#include <common/tracy_lz4.hpp>

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <iostream>
#include <vector>

namespace {

using tracy::QueueType;

constexpr std::uint16_t tracy_port = 8086;

int connect_to_client() {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(tracy_port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    for (int attempt = 0; attempt < 3000; ++attempt, usleep(10'000)) {
        const int client = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(client, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return client;
        close(client);
    }
    return -1;
}

bool receive(int client, void* bytes, std::size_t size) {
    return recv(client, bytes, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

/// Only short strings follow the items that the benchmark's zones make.
std::size_t item_size(const char* item) {
    const auto type = static_cast<QueueType>(*item);
    const std::size_t size = tracy::QueueDataSize[static_cast<std::size_t>(type)];
    const bool has_text = type == QueueType::SingleStringData8 || type == QueueType::SecondStringData8;
    return size + (has_text ? 1 + static_cast<std::uint8_t>(item[size]) : 0);
}

} // namespace

int main() {
    const int client = connect_to_client();
    send(client, tracy::HandshakeShibboleth, tracy::HandshakeShibbolethSize, 0);
    send(client, &tracy::ProtocolVersion, sizeof tracy::ProtocolVersion, 0);
    tracy::HandshakeStatus status{};
    tracy::WelcomeMessage welcome{};
    if (!receive(client, &status, sizeof status) || !receive(client, &welcome, sizeof welcome)) return 1;

    // A frame refers to those before it, so they are unpacked into a ring as the client's own.
    std::vector<char> packed(tracy::LZ4Size);
    std::vector<char> ring(std::size_t{3} * tracy::TargetFrameSize);
    tracy::LZ4_streamDecode_t stream{};
    std::size_t at = 0;
    std::uint64_t ends = 0;
    for (tracy::lz4sz_t size = 0; receive(client, &size, sizeof size) && receive(client, packed.data(), size);) {
        const int unpacked = tracy::LZ4_decompress_safe_continue(&stream, packed.data(), &ring[at],
                                                                 static_cast<int>(size), tracy::TargetFrameSize);
        if (unpacked < 0) return 1;
        for (const std::size_t end = at + unpacked; at < end; at += item_size(&ring[at])) {
            const auto type = static_cast<QueueType>(ring[at]);
            ends += type == QueueType::ZoneEnd || type == QueueType::ZoneEnd32 || type == QueueType::ZoneEnd16 ? 1 : 0;
            if (type == QueueType::Terminate) {
                const tracy::ServerQueryPacket goodbye{tracy::ServerQueryTerminate, 0, 0};
                send(client, &goodbye, sizeof goodbye, 0);
            }
        }
        if (at > std::size_t{2} * tracy::TargetFrameSize) at = 0;
    }
    std::cout << ends << '\n';
}
