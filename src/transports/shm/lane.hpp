// A lane over two shared rings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "mem/store_gate.hpp"
#include "transports/lane.hpp"
#include "transports/reactor.hpp"
#include "transports/shm/connection.hpp"
#include "transports/shm/connector.hpp"
#include "transports/shm/consumer.hpp"
#include "transports/shm/cross_memory.hpp"
#include "transports/shm/doorbell.hpp"
#include "transports/shm/mailbox.hpp"
#include "transports/shm/pacer.hpp"
#include "transports/shm/producer.hpp"

namespace keel::detail::shm {

class ShmLane final : public Lane, private Pollable {
 public:
  /// Either `dial` or `open` follows. They report failure to the sink.
  explicit ShmLane(Home& home);
  ~ShmLane() override { close(); }

  void dial(const SocketName& name);
  void open(Connection connection);

  [[nodiscard]] bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override;
  [[nodiscard]] bool try_send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                                    ConstBytes payload) override;
  [[nodiscard]] std::size_t try_stream(StreamId stream, Pieces pieces) override;
  [[nodiscard]] bool can_read() const override { return reader_.may_work(); }
  [[nodiscard]] ReadResult read(std::uint64_t address, std::span<const MutableBytes> into) override;
  [[nodiscard]] bool is_peer_there() override;
  [[nodiscard]] bool was_peer_there() override;
  [[nodiscard]] const StoreGate* store_gate() override;
  void close() override;

  [[nodiscard]] std::string_view transport_name() const override { return "shm"; }
  [[nodiscard]] std::string remote() const override { return remote_; }
  [[nodiscard]] LaneCapabilities capabilities() const override {
    return {.eager_limit_bytes = home_.reactor.config().shm_eager_limit_bytes,
            .peer_process = peer_process_};
  }

 private:
  enum class State : std::uint8_t {
    dialing,
    open,
    draining,  // the peer has gone: `error_` follows what it published
    failing,   // `error_` is the next thing that the sink hears
    closed,
  };

  enum class Tail : std::uint8_t { absent, used, unused /* since the last tick */ };

  // The data path, in `traffic.cpp`.
  std::size_t poll() override;
  [[nodiscard]] bool arm() override;
  [[nodiscard]] bool make_room(std::size_t size_bytes);
  [[nodiscard]] bool may_mail(std::size_t size_bytes) const noexcept {
    return mailbox_.has_turn() && size_bytes <= Mailbox::most_bytes;
  }
  void publish_frame(bool by_mail, RecordKind kind, std::size_t size_bytes);
  [[nodiscard]] std::uint64_t peek() const noexcept;
  std::size_t poll_slowly();
  std::size_t deliver(std::uint64_t word);
  void deliver_mail(Header header);
  void deliver_other(Header header);

  void rest_if_crowded();
  [[nodiscard]] bool has_work() noexcept;
  [[nodiscard]] bool is_receiving() const noexcept {
    return state_ == State::open || state_ == State::draining;
  }

  // The ring's memory, in `pages.cpp`.
  void consider_long_lap(std::size_t size_bytes);
  void on_report_due();
  void report_position();
  static void drop(Tail& tail, std::size_t& count) noexcept;
  void keep_ticking();
  void tick_in(std::int64_t boundaries);
  void on_tick();

  // The lane's life, in `lane.cpp`.
  void watch_peer();
  void on_socket(std::uint32_t events);
  void on_exit(std::uint32_t events);
  void lose_peer();
  void end(State state, Error error);
  void report_failure();

  State state_ = State::dialing;
  bool owes_writable_ = false;
  bool lacks_room_ = false;
  bool was_crowded_ = false;
  std::uint32_t idle_polls_ = 0;
  Pacer pacer_;
  Consumer consumer_;
  Producer producer_;
  Mailbox mailbox_;
  Home& home_;
  Descriptor socket_;
  Doorbell doorbell_;

  Tail outgoing_tail_ = Tail::absent;
  Tail incoming_tail_ = Tail::absent;
  std::uint64_t ticked_position_ = 0;
  Timer tick_;
  Segment segment_;  // outlives `close`, since the sink may be reading a frame
  CrossMemoryReader reader_;
  int peer_process_ = 0;
  std::int64_t last_seen_tick_ = 0;
  Descriptor exit_descriptor_;
  StoreGate gate_;
  StoreQuiescer quiescer_{socket_, exit_descriptor_};
  Watch socket_watch_;
  Watch exit_watch_;
  std::unique_ptr<Connector> dialer_;
  std::string remote_;
  Error error_;
};

}  // namespace keel::detail::shm
