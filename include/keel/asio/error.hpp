// Keel's statuses as Boost error codes.
#pragma once

#include <string>
#include <type_traits>
#include <utility>  // Boost 1.74 uses it without including it

#include <boost/asio/error.hpp>
#include <boost/system/error_code.hpp>

#include "keel/status.hpp"

namespace keel {

namespace detail {

class StatusCategory final : public boost::system::error_category {
 public:
  // The number makes the copies in different shared libraries compare equal.
  StatusCategory() noexcept : error_category(0x6b65'656c'9d1f'42a7) {}

  [[nodiscard]] const char* name() const noexcept override { return "keel"; }
  using error_category::message;
  [[nodiscard]] std::string message(int value) const override {
    return std::string(to_string(static_cast<Status>(value)));
  }

  [[nodiscard]] boost::system::error_condition default_error_condition(
      int value) const noexcept override {
    namespace errc = boost::system::errc;
    switch (static_cast<Status>(value)) {
      // clang-format off
      case Status::timed_out: return errc::timed_out;
      case Status::truncated: return errc::message_size;
      case Status::closed: return errc::not_connected;
      case Status::aborted: return errc::connection_aborted;
      case Status::peer_failed: return errc::connection_reset;
      case Status::unreachable: return errc::host_unreachable;
      case Status::rejected: return errc::connection_refused;
      case Status::protocol_error: return errc::protocol_error;
      case Status::invalid_argument: return errc::invalid_argument;
      case Status::unsupported: return errc::not_supported;
      case Status::access_denied: return errc::permission_denied;
      default: return {value, *this};
        // clang-format on
    }
  }
};

}  // namespace detail

/// Lets an error code be compared with a `Status`. `ok` is no error, and `cancelled` is Asio's
/// `operation_aborted`.
[[nodiscard]] inline boost::system::error_code make_error_code(Status status) noexcept {
  static const detail::StatusCategory category;
  if (status == Status::ok) return {};
  if (status == Status::cancelled) return boost::asio::error::operation_aborted;
  return {static_cast<int>(status), category};
}

}  // namespace keel

/// @cond
template <>
struct boost::system::is_error_code_enum<keel::Status> : std::true_type {};
/// @endcond
