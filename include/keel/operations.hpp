// What operations take and what they report. Later releases may append fields to these structs, so
// fill them in by name.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/buffers.hpp"
#include "keel/export.hpp"
#include "keel/handles.hpp"
#include "keel/status.hpp"

namespace keel {

using Tag = std::uint64_t;
using HandlerId = std::uint32_t;
/// Tells the byte streams of one endpoint apart.
using StreamNumber = std::uint32_t;
using Duration = std::chrono::nanoseconds;
/// Read the time from `Worker::now()`, and the same code also runs in virtual time.
using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Duration forever = Duration::max();
inline constexpr std::size_t max_active_header_bytes = 4096;
inline constexpr std::size_t max_greeting_bytes = 1024;
inline constexpr std::size_t max_name_bytes = 256;

/// When to give an operation up.
struct Deadline {
  TimePoint at = TimePoint::max();
  /// An ordinary deadline acts like `cancel`, which may wait for the peer and may come too late.
  /// A hard one never waits: if necessary, it ends the endpoint to get the buffer back.
  bool hard = false;
};

/// For `Worker::send` and `Worker::send_active`.
struct SendOptions {
  /// 64 bits that travel with the message, and that a probe can see.
  std::optional<std::uint64_t> immediate{};
  /// Complete only once the receiver has taken the message.
  bool synchronous = false;
  Deadline deadline{};
};

/// For `Worker::send_stream` and `Worker::receive_stream`.
struct StreamOptions {
  StreamNumber stream = 0;
  /// A receive completes only once its buffer is full, and not with the first bytes that come.
  bool wait_all = false;
  Deadline deadline{};
};

/// Which tagged messages a receive or a probe accepts.
struct Match {
  Tag tag = 0;
  /// The bits of `tag` that must agree. Zero accepts any tag.
  Tag mask = ~Tag{0};
  /// Any sender, unless set.
  Target source{};
};

/// What is known of a message without its payload.
struct Envelope {
  /// Where it came from, and where a reply goes.
  Endpoint source = Endpoint::none;
  /// The sender's entry in the address table, if it has one.
  Peer peer = Peer::none;
  /// The tag, or an active message's handler ID.
  Tag tag = 0;
  /// The length that was sent, also if the receive was truncated.
  std::size_t length = 0;
  std::optional<std::uint64_t> immediate{};
};

/// The outcome of a request.
struct Completion {
  Status status = Status::pending;
  /// With `outcome_unknown`, what ended the endpoint or stopped the batch. With `pending`, it is
  /// `interrupted` if a signal has ended the wait. Otherwise the same as `status`.
  Status cause = status;
  /// For a receive that matched, the message. For a stream's receive, `length` is the number of
  /// bytes in its buffer, whatever the status, and `tag` is the stream. For a batch, `length` is
  /// the number of bytes that are known to have moved.
  Envelope message{};
};

/// An entry of a worker's completion queue.
struct QueuedCompletion {
  /// What was given to `Worker::queue_completion`.
  std::uint64_t user = 0;
  Completion outcome{};
};

/// A message that has been taken out of matching. Only a receive that names `claim` gets it.
struct ClaimedMessage {
  Claim claim = Claim::none;
  Envelope message{};
};

/// What a handler is given. Its spans are valid until the handler returns, and have no alignment.
struct ActiveMessage {
  Envelope message{};
  ConstBytes header{};
  /// The whole payload, unless `rendezvous`.
  ConstBytes payload{};
  /// The payload is still with the sender: `Worker::keep` the message and receive it, or else it
  /// is declined when the handler returns.
  bool rendezvous = false;
};

/// For `Worker::connect`.
struct ConnectOptions {
  /// The endpoint fails with `timed_out` if it is not connected by then.
  Deadline deadline{};
  /// For a listener: the shared key that it demands.
  std::string_view key{};
  /// For a listener: up to `max_greeting_bytes` for its accept handler.
  ConstBytes greeting{};
};

/// For `Worker::listen`.
struct ListenOptions {
  /// If not empty, only clients that prove that they know it reach the accept handler.
  std::string_view key{};
  /// The handler gets a `ConnectionRequest` in place of an endpoint. If it returns true, the client
  /// waits until some worker of the context accepts or rejects that request.
  bool deferred = false;
};

/// A client that asks a listener for a connection. Its views last until the handler returns.
struct Applicant {
  /// The endpoint that it will have, unless the listener is `deferred`. Sends may be posted on it
  /// already.
  Endpoint endpoint = Endpoint::none;
  /// Where the client is, for people to read: over TCP such as "127.0.0.1:40312", and over shared
  /// memory such as "process 4711", or "a process in another PID namespace".
  std::string_view remote{};
  ConstBytes greeting{};
  /// What to answer, if the listener is `deferred`. `remote` is then always a TCP address.
  ConnectionRequest request = ConnectionRequest::none;
};

/// For `Worker::close`.
struct CloseOptions {
  /// Do not wait for the peer: end the endpoint and all its operations now, and drop its messages
  /// that have been neither received nor claimed.
  bool force = false;
  /// A graceful close that is not done by then gives the endpoint up, with `timed_out`. It keeps
  /// the messages that have arrived. With `TimePoint::min()` it does so within the call.
  Deadline deadline{};
};

/// Where an endpoint is in its life.
enum class EndpointState : std::int32_t {
  connecting,
  open,
  closing,
  closed,
  failed,
  unconnected,  ///< A peer in the address table that has no endpoint yet.
};

/// The enumerator's name.
[[nodiscard]] KEEL_API std::string_view to_string(EndpointState state) noexcept;

/// What one of an endpoint's lanes is doing.
enum class LaneState : std::int32_t {
  connecting,  ///< It is being dialled: to reconnect, to fail over or back, or as a further rail.
  active,      ///< It carries the endpoint's packets, or stripes of its large payloads.
  standby,     ///< It works, but a better lane carries the traffic.
  stalled,     ///< Its link is down, or what it sends is not acknowledged.
};

/// The enumerator's name.
[[nodiscard]] KEEL_API std::string_view to_string(LaneState state) noexcept;

/// One of the connections under an endpoint.
struct LaneInfo {
  /// As in `EndpointInfo::transport`.
  std::string_view transport{};
  /// Where its other end is.
  std::string remote{};
  LaneState state = LaneState::connecting;
  /// The bytes of packets and of streamed payloads, including replays and the padding that
  /// measures a new rail. Direct access to the peer's memory, such as by RDMA, is not counted.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
};

/// What is known of an endpoint.
struct EndpointInfo {
  Endpoint endpoint = Endpoint::none;
  Peer peer = Peer::none;
  EndpointState state = EndpointState::connecting;
  /// "shm", "ib", "tcp" or "self"; later releases may add more. A literal; empty until connected.
  std::string_view transport{};
  /// Where the other side is.
  std::string remote{};
  /// Payloads up to this size travel with their message; zero until connected.
  std::size_t eager_limit_bytes = 0;
  /// Why it has closed or failed.
  Error error{};
  /// Why it has that transport, and not a preferred one; empty until connected.
  std::string transport_reason{};
  /// A `connect` by address found that this endpoint already existed, so other code may use it.
  bool shared = false;
  /// Its present lanes. The first is the one that carries its packets, if any does.
  std::vector<LaneInfo> lanes{};
  /// For the client of a `deferred` listener: what the server has passed to `Worker::accept`.
  std::vector<std::byte> reply{};
  /// From `Worker::set_name`.
  std::string name{};
};

/// One of `Worker::counters`. Its texts are literals.
struct Counter {
  std::string_view name{};
  std::uint64_t value = 0;
  std::string_view help{};
  /// It counts what is there now, and not events since the start.
  bool is_gauge = false;
};

using CompletionHandler = std::function<void(const Completion&)>;
using ActiveHandler = std::function<void(const ActiveMessage&)>;
/// Gets a stream that has bytes to receive.
using StreamHandler = std::function<void(Endpoint, StreamNumber)>;
/// Returns whether to accept, or for a `deferred` listener, whether to answer later.
using AcceptHandler = std::function<bool(const Applicant&)>;
/// Gets the endpoint, with the cause in `error`.
using DisconnectHandler = std::function<void(const EndpointInfo&)>;

}  // namespace keel
