// An endpoint, as the worker holds it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "base/fifo.hpp"
#include "base/list.hpp"
#include "core/endpoint/message.hpp"
#include "core/progress/request.hpp"
#include "core/wireup/address_table.hpp"
#include "proto/eager/budget.hpp"
#include "proto/link/link.hpp"
#include "transports/lane.hpp"

namespace keel::detail {

class Connector;

struct RmaInitiator;
struct RmaTarget;

/// Whether the caller has an endpoint's handle.
enum class Hold : std::uint8_t {
  none,      // the peer connected, or the address table did
  held,      // from `connect` or an accept handler
  released,  // by `close`
};

/// The queues that take turns on an endpoint's lane.
enum class OutputQueue : std::uint8_t { controls, answers, sends, accesses, streams };

struct Unreported;  // names the list of endpoints for which `on_disconnect` has yet to run

struct EndpointImpl final : LaneSink,
                            ListHook<Queued>,
                            ListHook<Unreported>,
                            ListHook<RemoteWorker>,
                            NonMovable {
  EndpointImpl(Endpoint own_id, WorkerImpl& owner, std::uint64_t own_epoch);
  ~EndpointImpl();

  void on_frame(ConstBytes frame) override;
  void on_stream(StreamId stream, ConstBytes piece) override;
  MutableBytes landing(StreamId stream) override;
  void on_writable() override;
  void on_transfer(std::uint64_t transfer, bool is_done) override;
  void on_failure(const Error& failure) override;

  [[nodiscard]] bool has_ended() const noexcept { return state == Link::State::ended; }
  [[nodiscard]] Peer peer() const noexcept { return remote == nullptr ? Peer::none : remote->peer; }
  /// Names its remote worker in matching, alike for all endpoints to that worker. The
  /// `RemoteWorker` outlasts every message and receive that has the key, since they keep their
  /// endpoint.
  [[nodiscard]] Endpoint worker_key() const noexcept { return key_of(remote); }
  [[nodiscard]] static Endpoint key_of(const RemoteWorker* worker) noexcept {
    return Endpoint{reinterpret_cast<std::uintptr_t>(worker)};
  }
  /// Why no more operations are taken.
  [[nodiscard]] Status refusal() const noexcept {
    return has_ended() && hold != Hold::released ? error.status : Status::closed;
  }
  /// What a graceful close ends with, once the endpoint has ended.
  [[nodiscard]] Status close_status() const noexcept {
    if (!closed_in_order) return error.status;
    if (unconfirmed_sends != Status::ok) return unconfirmed_sends;
    return peer_dropped_unhandled_am ? Status::no_handler : Status::ok;
  }
  [[nodiscard]] Envelope envelope(const MessageHead& head, std::size_t length) const noexcept {
    const bool has_immediate = (head.flags & MessageHead::has_immediate) != 0;
    return {id, peer(), head.tag, length,
            has_immediate ? std::optional(head.immediate) : std::nullopt};
  }

  Endpoint id;
  WorkerImpl& worker;
  Link::State state = Link::State::connecting;
  Hold hold = Hold::none;
  /// Nothing may go straight to the lane: there is none, or it has refused something.
  bool blocked = true;
  /// Ticks of the watchdog since the peer last showed that it makes progress.
  std::uint8_t silent_ticks = 0;
  /// The peer has asked for it by address, and has sent nothing since.
  bool may_be_withdrawn = false;
  /// A message has gone out amid streams, and so they take small steps for this many more turns.
  std::uint8_t shared_turns_left = 0;
  /// A control packet was lost for want of memory, so the endpoint fails at its next turn.
  bool is_out_of_memory = false;
  bool has_sent_eager = false;
  bool has_all_messages = false;  // the peer has said so, in an ABORT
  OutputQueue next_output = OutputQueue::controls;
  std::uint32_t accepted_sends =
      0;  // counts what `try_send` and the streams have got onto the lane
  /// Bytes of the current stream chunk that the lane has not taken. TCP can send no frame until
  /// then.
  std::uint32_t stream_owed_bytes = 0;
  std::unique_ptr<Lane> lane;
  std::size_t eager_limit_bytes = 0;
  std::uint64_t budget_bytes = 0;             // what the peer lets us send eagerly
  std::uint32_t active_room = active_window;  // eager active messages that we may still send
  std::uint32_t actives_until_credit = active_credit_count;
  Account account;                 // what we let the peer send
  RemoteWorker* remote = nullptr;  // null if it came by a listener

  // What waits for the lane.
  Bytes accept_packet;
  Fifo<Control> controls;
  List<RequestImpl, Queued> sends;
  List<RequestImpl, Queued> streams;

  List<RequestImpl, Queued> reads;
  List<RequestImpl, Owned> transfers;  // sends that are offered, and receives that are moving
  List<RequestImpl, Owned> receives;   // posted for this peer alone
  List<RequestImpl, Owned> waiters;    // for the connection, or for its close
  List<Message::Waiting> offers;
  List<Message, Owned> unclaimed;     // its messages that a receive can match, the oldest first
  std::size_t message_count = 0;      // those, and the claimed ones
  std::uint64_t unhandled_count = 0;  // of its active messages
  TimePoint last_transfer_end;

  std::unique_ptr<RmaInitiator> initiator;
  std::unique_ptr<RmaTarget> target;

  Token peer_incarnation{};  // once it is open
  std::uint64_t epoch;
  std::uint64_t peer_epoch = 0;
  std::unique_ptr<Connector> connector;
  Lane* self_lane = nullptr;
  Lane* rdma_lane = nullptr;
  Timer connect_deadline;
  Timer given_up_timer;  // runs once the peer has said that it has ended this endpoint
  TimePoint connect_by = TimePoint::max();

  std::string_view transport_name;
  std::string transport_reason;
  std::string remote_name;
  Error error;
  // Losses that the program has yet to learn of; see peer_failure.hpp. Each is `ok` or the cause.
  Status gap_before = Status::ok;  // messages from the peer may be missing before this endpoint's
  Status gap_after = Status::ok;   // or after them
  Status unconfirmed_sends = Status::ok;
  bool closed_in_order = false;
  bool dropped_unhandled_am = false;       // an eager one, whose sender has not been told
  bool peer_dropped_unhandled_am = false;  // as its CLOSE_ACK has told
  bool is_shared = false;                  ///< As in `EndpointInfo`.
};

}  // namespace keel::detail
