// Puts statuses and the system's error codes into words.
#include "base/error.hpp"

#include <sys/resource.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "keel/operations.hpp"

namespace keel {

std::string_view to_string(Status status) noexcept {
  switch (status) {
    // clang-format off
    case Status::ok: return "ok";
    case Status::pending: return "pending";
    case Status::cancelled: return "cancelled";
    case Status::timed_out: return "timed_out";
    case Status::truncated: return "truncated";
    case Status::declined: return "declined";
    case Status::no_handler: return "no_handler";
    case Status::closed: return "closed";
    case Status::aborted: return "aborted";
    case Status::peer_failed: return "peer_failed";
    case Status::unreachable: return "unreachable";
    case Status::rejected: return "rejected";
    case Status::protocol_error: return "protocol_error";
    case Status::outcome_unknown: return "outcome_unknown";
    case Status::limit_reached: return "limit_reached";
    case Status::invalid_argument: return "invalid_argument";
    case Status::unsupported: return "unsupported";
    case Status::system_error: return "system_error";
    case Status::invalid_key: return "invalid_key";
    case Status::out_of_bounds: return "out_of_bounds";
    case Status::access_denied: return "access_denied";
      // clang-format on
  }
  return "unknown";
}

std::string_view to_string(EndpointState state) noexcept {
  switch (state) {
    // clang-format off
    case EndpointState::connecting: return "connecting";
    case EndpointState::open: return "open";
    case EndpointState::closing: return "closing";
    case EndpointState::closed: return "closed";
    case EndpointState::failed: return "failed";
    case EndpointState::unconnected: return "unconnected";
      // clang-format on
  }
  return "unknown";
}

namespace detail {
namespace {

// The limit behind an error code and how to raise it, or nothing.
std::string limit_behind(int code) {
  switch (code) {
    case EMFILE: {
      rlimit limit{};
      getrlimit(RLIMIT_NOFILE, &limit);
      return fmt::format("RLIMIT_NOFILE is {}; raise it with ulimit -n", limit.rlim_cur);
    }
    case ENFILE:
      return "raise fs.file-max";
    case ETOOMANYREFS:
      return "too many descriptors in flight; raise RLIMIT_NOFILE with ulimit -n";
    case ENOMEM:
    case ENOBUFS:
      return "check the memory limit, RLIMIT_AS and vm.max_map_count";
    case EFBIG:
      return "raise RLIMIT_FSIZE with ulimit -f";
    default:
      return {};
  }
}

}  // namespace

Error system_error(std::string_view what, int code, Status otherwise) {
  const std::string reason = std::generic_category().message(code);
  const std::string limit = limit_behind(code);
  if (limit.empty()) return make_error(otherwise, "{}: {}", what, reason);
  return make_error(Status::limit_reached, "{}: {} ({})", what, reason, limit);
}

}  // namespace detail
}  // namespace keel
