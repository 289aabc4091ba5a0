// A platform in which nothing happens unless the test says so. It opens no socket and no file.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "transports/platform.hpp"

namespace keel::detail::scripted {

/// Throws, which fails a test and stops a fuzzer.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// The test's end of a lane. It outlives the lane.
struct Wire {
  static constexpr std::size_t eager_limit_bytes = 1024;
  static constexpr std::uint64_t memory_address = 0x10000;

  bool takes_frames = true;
  std::size_t stream_room_bytes = SIZE_MAX;
  bool can_read = false;
  /// Reads give these in turn, and then `done`.
  std::deque<ReadResult> read_results;
  Bytes memory;  // the peer's, at `memory_address`
  std::function<void()> on_close;

  LaneSink* sink = nullptr;
  bool closed = false;
  std::deque<Bytes> frames;
  std::map<StreamId, Bytes> streams;
};

class ScriptedLane final : public Lane {
 public:
  explicit ScriptedLane(std::shared_ptr<Wire> wire) : wire_(std::move(wire)) {}
  ~ScriptedLane() override { close(); }

  void set_sink(LaneSink& sink) override { wire_->sink = &sink; }

  bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override {
    require(!wire_->closed, "a send on a closed lane");
    Bytes frame(head.begin(), head.end());
    for (const ConstBytes piece : payload) append(frame, piece);
    require(!head.empty() && head.size() % 8 == 0, "a head of a forbidden size");
    require(frame.size() == frame_bytes && frame_bytes <= max_frame_bytes, "a wrong frame size");
    if (wire_->takes_frames) wire_->frames.push_back(std::move(frame));
    return wire_->takes_frames;
  }

  std::size_t try_stream(StreamId stream, Pieces pieces) override {
    require(!wire_->closed, "a stream on a closed lane");
    std::size_t taken = 0;
    for (const ConstBytes piece : pieces) {
      require(!piece.empty(), "an empty piece of a stream");
      const std::size_t part = std::min(piece.size(), wire_->stream_room_bytes);
      append(wire_->streams[stream], piece.first(part));
      wire_->stream_room_bytes -= part;
      taken += part;
    }
    return taken;
  }

  [[nodiscard]] bool can_read() const override { return wire_->can_read; }
  ReadResult read(std::uint64_t address, std::span<const MutableBytes> into) override {
    require(!wire_->closed, "a read on a closed lane");
    if (!wire_->read_results.empty()) {
      const ReadResult result = wire_->read_results.front();
      wire_->read_results.pop_front();
      if (result != ReadResult::done) return result;
    }
    Reader memory(wire_->memory);
    ConstBytes part;
    if (!memory.read(part, address - Wire::memory_address)) return ReadResult::refused;
    for (const MutableBytes piece : into) {
      if (!memory.read(part, piece.size())) return ReadResult::refused;
      copy_bytes(piece.data(), part.data(), part.size());
    }
    return ReadResult::done;
  }

  void close() override {
    if (!std::exchange(wire_->closed, true) && wire_->on_close) wire_->on_close();
  }

  [[nodiscard]] std::string_view transport_name() const override { return "scripted"; }
  [[nodiscard]] std::string remote() const override { return "the script"; }
  [[nodiscard]] LaneCapabilities capabilities() const override { return {Wire::eager_limit_bytes}; }

 private:
  std::shared_ptr<Wire> wire_;
};

using Events = std::vector<std::function<void()>>;

class ScriptedTransport final : public PortTransport {
 public:
  ScriptedTransport(TransportId id, Events& events) : id_(id), events_(events) {}

  [[nodiscard]] TransportId id() const override { return id_; }
  [[nodiscard]] std::string_view name() const override { return "scripted"; }

  [[nodiscard]] TransportCapabilities capabilities() const override {
    return {.shares_memory = id_ == TransportId::shm};
  }

  Result<Bytes> serve(LaneAcceptor acceptor) override {
    workers_acceptor = std::move(acceptor);
    return Bytes(1);
  }
  Result<std::vector<Route>> routes(ConstBytes locator) override {
    return parse_locator ? parse_locator(locator) : std::vector<Route>{{{}, "a route"}};
  }
  Result<std::unique_ptr<Lane>> connect(const Route& /*route*/) override {
    dialed.push_back(std::make_shared<Wire>());
    return std::unique_ptr<Lane>(std::make_unique<ScriptedLane>(dialed.back()));
  }

  Result<std::unique_ptr<Port>> listen(std::string_view /*where*/, LaneAcceptor acceptor) override {
    listeners_acceptor = std::move(acceptor);
    return std::unique_ptr<Port>(std::make_unique<OpenPort>(listeners_acceptor));
  }
  Result<std::unique_ptr<Lookup>> resolve(std::string_view /*where*/,
                                          LookupHandler handler) override {
    auto lookup = std::make_unique<OpenLookup>();
    events_.emplace_back([handler, wanted = std::weak_ptr(lookup->wanted)] {
      if (!wanted.expired()) handler(std::vector<Route>{{{}, "a port"}});
    });
    return std::unique_ptr<Lookup>(std::move(lookup));
  }
  Bytes offer_paths(ConstBytes /*lane*/, const LaneAcceptor& /*acceptor*/) override { return {}; }
  PeerPaths accept_paths(ConstBytes /*lane*/, ConstBytes /*offer*/, bool /*has_dialled*/) override {
    return {};
  }
  std::vector<JoinRoute> join_routes(const PeerPaths& /*peer*/, ConstBytes /*latest*/) override {
    return {};
  }

  LaneAcceptor workers_acceptor;
  LaneAcceptor listeners_acceptor;
  std::function<Result<std::vector<Route>>(ConstBytes)> parse_locator;
  std::vector<std::shared_ptr<Wire>> dialed;

 private:
  struct OpenPort final : Port {
    explicit OpenPort(LaneAcceptor& own) : acceptor(own) {}
    [[nodiscard]] std::uint16_t number() const override { return 1; }
    void close() override { acceptor = nullptr; }
    LaneAcceptor& acceptor;
  };
  struct OpenLookup final : Lookup {
    std::shared_ptr<bool> wanted = std::make_shared<bool>();
  };

  TransportId id_;
  Events& events_;
};

class ScriptedPlatform final : public Platform {
 public:
  explicit ScriptedPlatform(std::uint32_t seed) : chance_(seed) {}

  TimePoint now() override { return clock; }
  void random(MutableBytes bytes) override {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(chance_() >> 8);
  }
  std::span<Transport* const> transports() override { return transports_; }
  PortTransport& port_transport() override { return tcp; }

  std::size_t poll() override {
    const Events due = std::exchange(events, {});
    for (const auto& event : due) event();
    return due.size() + timers_.expire(clock);
  }
  bool arm() override { return events.empty(); }
  bool sleep(TimePoint /*until*/) override { return false; }
  void notify() override {}
  int descriptor() override { return -1; }
  TimerQueue& timers() override { return timers_; }
  Counters& counters() override { return counters_; }

  TimePoint clock{std::chrono::hours(1)};
  Events events;  // for the next `poll`
  ScriptedTransport shm{TransportId::shm, events};
  ScriptedTransport tcp{TransportId::tcp, events};

 private:
  std::array<Transport*, 2> transports_{&shm, &tcp};
  std::minstd_rand chance_;
  TimerQueue timers_;
  Counters counters_;
};

}  // namespace keel::detail::scripted
