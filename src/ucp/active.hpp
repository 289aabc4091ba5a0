// Delivers a worker's active messages to the caller's handlers.
//
// A message that its handler must get whole may be too large to come with its header. It is then
// fetched first, and the later messages of its connection wait behind it.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "ucp/abi.hpp"
#include "ucp/buffers.hpp"
#include "util/non_movable.hpp"

namespace keel::ucp {

class UcpWorker;

/// What travels with each active message, as Keel's immediate data.
struct AmImmediate {
  static constexpr std::uint32_t number_limit = 1U << 30;

  std::uint32_t wants_reply : 1;
  std::uint32_t is_eager : 1;  // its handler cannot take a rendezvous
  std::uint32_t number : 30;   // of the handle that has sent it
  std::uint32_t serial;        // by which a handler's status finds the send
};
static_assert(sizeof(AmImmediate) == 8);

struct AmHandler {
  AmCallback call = nullptr;
  OldAmCallback old_call = nullptr;
  void* argument = nullptr;
  bool wants_persistent_data = false;
};

class ActiveMessages : NonMovable {
 public:
  static constexpr HandlerId id_limit = 1U << 16;

  ActiveMessages(UcpWorker& worker, std::size_t alignment);

  /// A handler with no function removes the one that was there.
  Code set_handler(HandlerId id, const AmHandler& handler);
  [[nodiscard]] std::uint32_t next_serial() noexcept { return ++last_serial_; }
  /// Gives back what a handler has kept. A rendezvous is dropped.
  Code release(const void* data) noexcept;

 private:
  /// Keel's ID for the message that brings a handler's status to the sender of a rendezvous that
  /// it does not receive.
  static constexpr HandlerId verdict_id = id_limit;
  /// For each connection. It bounds the memory that the fetched messages take.
  static constexpr std::size_t most_fetches = 4;

  struct Arrival {
    HandlerId id;
    Endpoint source;
    AmImmediate immediate;
    ConstBytes header;
  };
  struct Waiting {
    Arrival arrival;
    std::vector<std::byte> header;
    ReceivedBuffer data;
    bool needs_fetch = false;
    Status fetch = Status::ok;
  };

  void on_message(const ActiveMessage& message);
  void on_unusual_message(const ActiveMessage& message, const Arrival& arrival);
  void on_verdict(const ActiveMessage& message) noexcept;
  [[nodiscard]] ReceivedBuffer keep(const ActiveMessage& message);
  void fetch(Waiting& waiting) noexcept;
  void deliver_waiting(Endpoint source);
  void deliver_kept(const Arrival& arrival, ReceivedBuffer data);
  Code call(const Arrival& arrival, void* data, std::size_t length, std::uint64_t attributes);
  void decline(const Rendezvous& rendezvous, Code verdict) noexcept;
  void give_up(Endpoint source) noexcept;

  UcpWorker& worker_;
  std::size_t alignment_;
  std::uint32_t last_serial_ = 0;
  std::vector<AmHandler> handlers_;
  std::unordered_map<Endpoint, std::list<Waiting>> waiting_;
};

}  // namespace keel::ucp
