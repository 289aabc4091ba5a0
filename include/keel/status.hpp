// How operations end: statuses, errors with a message, and results that hold a value or an error.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "keel/export.hpp"

namespace keel {

/// The outcome of an operation. Values never change, and later releases may add more.
///
/// A send that ends with anything but `ok`, `truncated` or `outcome_unknown` was never delivered.
enum class Status : std::int32_t {
  ok = 0,
  pending = 1,            ///< Not finished yet: Keel still owns the buffer.
  cancelled = 2,          ///< Withdrawn by `cancel` before it had any effect.
  timed_out = 3,          ///< Its deadline passed before it had any effect.
  truncated = 4,          ///< The receive buffer was too short, and holds the first part.
  declined = 5,           ///< The receiver discarded the message.
  no_handler = 6,         ///< The receiver had no handler for this or, in a close, any message.
  closed = 7,             ///< The endpoint is closing or has closed.
  aborted = 8,            ///< This side gave the endpoint up, or destroyed the worker.
  peer_failed = 9,        ///< The peer exited, gave the connection up or was cut off.
  unreachable = 10,       ///< No connection to the peer could be made.
  rejected = 11,          ///< The peer turned the connection down.
  protocol_error = 12,    ///< The peer sent something that the protocol forbids.
  outcome_unknown = 13,   ///< The endpoint or a batch ended, and the peer may have the data.
  limit_reached = 14,     ///< A setting or a limit of the system is exhausted.
  invalid_argument = 15,  ///< The call was wrong, and did nothing.
  unsupported = 16,       ///< A version or a feature that this build does not have.
  system_error = 17,      ///< The operating system refused for another reason.
  invalid_key = 18,       ///< The key is damaged or another worker's, or its region has gone.
  out_of_bounds = 19,     ///< The access does not lie inside the region.
  access_denied = 20,     ///< The region does not have that right.
  interrupted = 21,       ///< A signal has ended a wait; see `WorkerOptions::interruptible`.
};

/// The enumerator's name, such as "timed_out".
[[nodiscard]] KEEL_API std::string_view to_string(Status status) noexcept;

/// A status, and a sentence that says what failed and why.
struct Error {
  Status status = Status::ok;
  std::string message{};
};

/// Thrown only by a `Result` that is asked for a value that it lacks, and by the simulator.
class KEEL_API Exception : public std::runtime_error {
 public:
  explicit Exception(const Error& error)
      : std::runtime_error(error.message), status_(error.status) {}
  [[nodiscard]] Status status() const noexcept { return status_; }

 private:
  Status status_;
};

/// A value, or the error that prevented it.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : content_(std::in_place_index<0>, std::move(value)) {}
  Result(Error error) : content_(std::in_place_index<1>, std::move(error)) {}

  [[nodiscard]] bool ok() const noexcept { return content_.index() == 0; }
  explicit operator bool() const noexcept { return ok(); }
  [[nodiscard]] Status status() const noexcept {
    const Error* error = std::get_if<1>(&content_);
    return error == nullptr ? Status::ok : error->status;
  }
  /// The error, whose status is `ok` if there is a value.
  [[nodiscard]] Error error() const { return ok() ? Error{} : std::get<1>(content_); }

  /// The value. These all throw `Exception` if there is none.
  [[nodiscard]] T& value() & { return require(), std::get<0>(content_); }
  [[nodiscard]] const T& value() const& { return require(), std::get<0>(content_); }
  [[nodiscard]] T value() && { return require(), std::move(std::get<0>(content_)); }
  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T operator*() && { return std::move(*this).value(); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

 private:
  void require() const {
    if (!ok()) throw Exception(error());
  }

  std::variant<T, Error> content_;
};

}  // namespace keel
