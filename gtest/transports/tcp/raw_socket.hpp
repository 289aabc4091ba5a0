// A bare socket on loopback, with which a test plays a peer byte by byte.
#pragma once

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/bytes.hpp"
#include "transports/tcp/sockets.hpp"
#include "transports/tcp/wire.hpp"

namespace keel::detail::tcp {

inline constexpr std::chrono::milliseconds wait_limit{60'000};

inline Address loopback(std::uint16_t port) { return parse_ip("127.0.0.1", port).value(); }

inline Bytes join(std::initializer_list<ConstBytes> parts) {
  Bytes all;
  for (const ConstBytes part : parts) append(all, part);
  return all;
}

inline Bytes framed(ConstBytes frame) {
  return join({bytes_of(Prefix{static_cast<std::uint32_t>(frame.size()), Kind::frame}), frame});
}

inline Bytes chunked(StreamId stream, ConstBytes piece) {
  const ChunkHeader header{{static_cast<std::uint32_t>(piece.size()), Kind::chunk}, stream};
  return join({bytes_of(header), piece});
}

class RawSocket {
 public:
  static RawSocket listening(std::uint16_t port = 0) {
    return RawSocket(std::move(listen_on(std::array{loopback(0)}, port).value().sockets.front()));
  }
  static RawSocket connected_to(std::uint16_t port) {
    return RawSocket(start_connecting(loopback(port)).value());
  }
  /// Its preface asks for no heartbeats.
  static RawSocket introduced_to(std::uint16_t port, Role role = Role::data) {
    RawSocket socket = connected_to(port);
    socket.write(bytes_of(Preface{.role = role}));
    return socket;
  }

  [[nodiscard]] int get() const { return socket_.get(); }
  [[nodiscard]] std::uint16_t port() const { return local_address(socket_).port; }

  [[nodiscard]] RawSocket accept() const {
    EXPECT_TRUE(is_ready(POLLIN, wait_limit));
    return RawSocket(
        Descriptor::open([&] { return accept4(get(), nullptr, nullptr, SOCK_NONBLOCK); }));
  }

  void write(ConstBytes bytes) const {
    while (!bytes.empty()) {
      ASSERT_TRUE(is_ready(POLLOUT, wait_limit));
      const auto count = send(get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      ASSERT_GT(count, 0);
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
  }

  /// Fewer only if the connection ends.
  [[nodiscard]] Bytes read(std::size_t size_bytes) const {
    Bytes bytes(size_bytes);
    std::size_t have_bytes = 0;
    while (have_bytes < size_bytes && is_ready(POLLIN, wait_limit)) {
      const auto count = recv(get(), &bytes[have_bytes], size_bytes - have_bytes, 0);
      if (count <= 0) break;
      have_bytes += static_cast<std::size_t>(count);
    }
    bytes.resize(have_bytes);
    return bytes;
  }

  [[nodiscard]] bool is_ready(short events, std::chrono::milliseconds wait = {}) const {
    pollfd entry{get(), events, 0};
    return poll(&entry, 1, static_cast<int>(wait.count())) == 1;
  }
  [[nodiscard]] bool is_hung_up() const { return is_ready(POLLRDHUP); }

  void close() { socket_.reset(); }
  void reset() {
    const linger at_once{1, 0};
    setsockopt(get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close();
  }
  /// Has the kernel drop every packet for this socket, as a partition would: none is sent with so
  /// high a time to live. Some kernels let only root give a TCP socket a filter.
  void go_silent() const {
    const int highest = 255;
    ASSERT_EQ(setsockopt(get(), IPPROTO_IP, IP_MINTTL, &highest, sizeof highest), 0);
  }

 private:
  explicit RawSocket(Descriptor socket) : socket_(std::move(socket)) {
    const int on = 1;
    setsockopt(get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  Descriptor socket_;
};

}  // namespace keel::detail::tcp
