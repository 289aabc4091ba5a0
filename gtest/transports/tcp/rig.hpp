// A TCP transport on its own reactor, and lanes that record what they deliver.
#pragma once

#include <sys/resource.h>

#include <deque>
#include <functional>
#include <map>
#include <thread>

#include "support/checks.hpp"
#include "support/payload.hpp"
#include "transports/tcp/lane.hpp"
#include "transports/tcp/raw_socket.hpp"
#include "transports/tcp/resolver.hpp"
#include "transports/tcp/transport.hpp"

namespace keel::detail::tcp {

using test::is_error;
using test::kib;
using test::mib;
using test::pattern;

// NOLINTNEXTLINE(*-virtual-class-destructor): it is final
class RecordedLane final : NonMovable, public LaneSink {
 public:
  explicit RecordedLane(std::unique_ptr<Lane> its_lane) : lane(std::move(its_lane)) {
    lane->set_sink(*this);
  }

  [[nodiscard]] bool send(ConstBytes frame) const {
    return lane->try_send(frame.first(8), std::array{frame.subspan(8)}, frame.size());
  }

  /// Sends frames until the lane refuses one, and returns what the peer is to read.
  [[nodiscard]] Bytes fill(std::size_t frame_bytes) const {
    Bytes wire;
    for (Bytes frame = pattern(frame_bytes, 0); send(frame);) append(wire, framed(frame));
    return wire;
  }

  void on_frame(ConstBytes frame) override {
    EXPECT_FALSE(failure);
    frames.emplace_back(frame.begin(), frame.end());
    if (after_delivery) after_delivery();
  }
  void on_stream(StreamId stream, ConstBytes piece) override {
    EXPECT_FALSE(failure || piece.empty());
    if (piece.data() == landing_place.data()) landed_bytes += piece.size();
    append(streams[stream], piece);
    if (after_delivery) after_delivery();
  }
  ReceiveBuffer receive_buffer(StreamId /*stream*/) override {
    if (on_landing) on_landing();
    return {landing_place};
  }
  void on_writable() override { writable = true; }
  void on_failure(const Error& error) override {
    EXPECT_FALSE(failure);
    failure = error;
  }

  std::unique_ptr<Lane> lane;
  std::vector<Bytes> frames;
  std::map<StreamId, Bytes> streams;
  Bytes landing_place;
  std::size_t landed_bytes = 0;
  bool writable = false;
  std::optional<Error> failure;
  std::function<void()> after_delivery;
  std::function<void()> on_landing;
};

class Node : NonMovable {
 public:
  explicit Node(Settings settings = {}) {
    settings.insert(settings.begin(), {"tcp_interfaces", "lo"});
    config = make_config(settings).value();
    reactor = Reactor::create(config).value();
    transport = make_transport(*reactor);
  }

  [[nodiscard]] LaneAcceptor acceptor() {
    return [this](std::unique_ptr<Lane> lane) { accepted.emplace_back(std::move(lane)); };
  }
  std::uint16_t listen(std::string_view where = "127.0.0.1:0") {
    port = transport->listen(where, acceptor()).value();
    return port->number();
  }

  RecordedLane& dial(const Route& route) {
    return dialed.emplace_back(transport->connect(route).value());
  }
  RecordedLane& dial(std::uint16_t number) {
    return dial(to_routes(std::array{loopback(number)}).front());
  }

  /// Sleeps whenever the reactor allows it, so that a lost wake-up fails the test.
  [[nodiscard]] bool run_until(const std::function<bool()>& done) const {
    const TimePoint deadline = Reactor::now() + wait_limit;
    while (!done() && Reactor::now() < deadline) {
      if (reactor->poll() == 0 && !done() && reactor->arm()) reactor->sleep(deadline);
    }
    return Reactor::now() < deadline;
  }
  [[nodiscard]] bool await_accepted(std::size_t count) const {
    return run_until([&] { return accepted.size() == count; });
  }
  [[nodiscard]] bool await_strangers(std::uint64_t count) const {
    return run_until([&] { return strangers() == count; });
  }
  [[nodiscard]] Error await_failure(const RecordedLane& lane) const {
    EXPECT_TRUE(run_until([&] { return lane.failure.has_value(); }));
    return lane.failure.value_or(Error{});
  }
  /// Handles every event that the kernel has ready.
  void settle() const {
    while (!reactor->arm() || reactor->poll() != 0) reactor->poll();
  }
  [[nodiscard]] std::uint64_t strangers() const { return reactor->counters().strangers_dropped; }

  Config config;
  std::unique_ptr<Reactor> reactor;
  std::unique_ptr<PortTransport> transport;
  // These are destroyed before the transport.
  std::unique_ptr<Port> port;
  std::deque<RecordedLane> accepted;
  std::deque<RecordedLane> dialed;
};

/// Polls both without ever arming, so that their lanes stay busy-polled.
[[nodiscard]] inline bool spin_until(const Node& one, const Node& other,
                                     const std::function<bool()>& done) {
  const TimePoint deadline = Reactor::now() + wait_limit;
  while (!done()) {
    if (Reactor::now() >= deadline) return false;
    if (one.reactor->poll() + other.reactor->poll() == 0) std::this_thread::yield();
  }
  return true;
}

/// Lowers `RLIMIT_NOFILE` for as long as it lives.
class DescriptorLimit : NonMovable {
 public:
  explicit DescriptorLimit(rlim_t most) {
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit lower{std::min(usual_.rlim_cur, most), usual_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lower);
  }
  ~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &usual_); }

 private:
  rlimit usual_{};
};

/// Leaves the process no descriptor to open.
class NoDescriptors : NonMovable {
 public:
  NoDescriptors() {
    while (Descriptor next = Descriptor::open([] { return dup(STDERR_FILENO); })) {
      held_.push_back(std::move(next));
    }
  }

 private:
  DescriptorLimit limit_{256};
  std::vector<Descriptor> held_;
};

/// An accepted lane whose other end is a bare socket.
class TcpRawPeer : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(node.await_accepted(1)); }
  RecordedLane& lane() { return node.accepted.front(); }
  [[nodiscard]] bool await_frames(std::size_t count) {
    return node.run_until([&] { return lane().frames.size() == count; });
  }

  Node node;
  RawSocket peer = RawSocket::introduced_to(node.listen(), Role::data);
};

}  // namespace keel::detail::tcp
