// Buffers that take many untagged messages. A message's place depends on the lengths of those
// before it, so these are matched here, by claiming, and so are plain receives posted behind them.
#pragma once

#include <list>
#include <vector>

#include "ofi/messages.hpp"

namespace keel::ofi {

class MultiReceives {
 public:
  explicit MultiReceives(Endpoint& endpoint) : endpoint_(endpoint) {}

  ssize_t post(const Receiving& receive, Target source);
  [[nodiscard]] bool empty() const noexcept { return open_.empty(); }
  /// Gives each message that waits to the oldest buffer that accepts it.
  void match();
  /// Whether the last `match` has run out of memory, and so must be repeated.
  [[nodiscard]] bool is_behind() const noexcept { return is_behind_ && !empty(); }
  /// Returns whether there is such a buffer.
  bool cancel(void* context);
  /// No buffer takes another message.
  void stop();
  void on_disconnect(const EndpointInfo& ended);
  /// The buffers that name `peer` are to name `connection` instead.
  void rename_source(Peer peer, Connection connection);

  /// A buffer with less room than this is given back.
  std::size_t minimum_bytes = 64;

 private:
  struct Buffer {
    [[nodiscard]] bool is_multi() const noexcept { return (flags & FI_MULTI_RECV) != 0; }

    std::vector<MutableBytes> room;  // of a multi-receive, one piece
    Target source;
    void* context;
    std::uint64_t flags;
    std::size_t minimum_bytes;
    OwedEntry last_entry;
    bool is_used = false;
    bool is_open = true;
    std::size_t arriving = 0;    // messages that are placed, but not complete
    Status ending = Status::ok;  // why it was closed
    Status loss = Status::ok;    // what ended its source, which the worker may have forgotten
  };
  using Position = std::list<Buffer>::iterator;

  // Both return whether the buffer is still open.

  bool fill(Position buffer);
  bool place(Position buffer, const Match& match, std::size_t length_bytes);
  void close(Position buffer, Status ending);
  void give_back_if_done(Position buffer);

  Endpoint& endpoint_;
  std::list<Buffer> open_;  // the oldest first
  std::list<Buffer> closed_;
  bool may_have_lost_source_ = false;
  bool is_behind_ = false;
};

}  // namespace keel::ofi
