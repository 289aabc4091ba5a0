// The names of things that a worker owns. Each is a plain number: copying one costs nothing, and
// using one after its object has gone gives an error.
#pragma once

#include <cstdint>

#include "keel/status.hpp"

namespace keel {

/// A connection to one other worker.
enum class Endpoint : std::uint64_t { none = 0 };

/// An entry of the address table. Entries are numbered densely from zero.
enum class Peer : std::uint32_t { none = UINT32_MAX };

/// A `host:port` on which a worker accepts connections.
enum class Listener : std::uint64_t { none = 0 };

/// A client that waits for `Worker::accept` or `Worker::reject`. It belongs to the context, so any
/// worker of that context may answer it.
enum class ConnectionRequest : std::uint64_t { none = 0 };

/// A message that has been set aside, and must be either received or discarded.
enum class Claim : std::uint64_t { none = 0 };

/// The other side of an operation: an endpoint, or a peer that is connected on first use.
class Target {
 public:
  /// Nobody in particular: as the source of a receive, any sender.
  constexpr Target() noexcept = default;
  constexpr Target(Endpoint endpoint) noexcept
      : kind_(Kind::endpoint), value_(static_cast<std::uint64_t>(endpoint)) {}
  constexpr Target(Peer peer) noexcept
      : kind_(Kind::peer), value_(static_cast<std::uint64_t>(peer)) {}

  [[nodiscard]] constexpr bool is_any() const noexcept { return kind_ == Kind::any; }
  [[nodiscard]] constexpr Endpoint endpoint() const noexcept {
    return kind_ == Kind::endpoint ? Endpoint{value_} : Endpoint::none;
  }
  [[nodiscard]] constexpr Peer peer() const noexcept {
    return kind_ == Kind::peer ? static_cast<Peer>(value_) : Peer::none;
  }

 private:
  enum class Kind : std::uint64_t { any, endpoint, peer };

  Kind kind_ = Kind::any;
  std::uint64_t value_ = 0;
};

/// An operation that has been posted. Hand it to `Worker::test`, `Worker::wait` or
/// `Worker::on_complete` to learn its outcome, which is reported once.
///
/// Dropping a `Request` stops nothing: the buffer belongs to Keel until the outcome has been
/// reported, or the worker has been destroyed.
class [[nodiscard]] Request {
 public:
  /// No operation: testing it gives `invalid_argument`.
  constexpr Request() noexcept = default;
  /// An operation that finished inside the call that posted it.
  constexpr explicit Request(Status status) noexcept : status_(status) {}
  constexpr explicit Request(std::uint64_t id) noexcept : id_(id), status_(Status::pending) {}

  /// The outcome if the posting call already had it, and then there is nothing left to collect.
  /// Otherwise `pending`, for good: ask the worker.
  [[nodiscard]] constexpr Status status() const noexcept { return status_; }
  [[nodiscard]] constexpr bool pending() const noexcept { return status_ == Status::pending; }
  [[nodiscard]] constexpr std::uint64_t id() const noexcept { return id_; }

 private:
  std::uint64_t id_ = 0;
  Status status_ = Status::invalid_argument;
};

}  // namespace keel
