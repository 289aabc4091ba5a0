// The names of statuses and endpoint states, and the messages for `errno` values.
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
    case Status::interrupted: return "interrupted";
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

std::string_view to_string(LaneState state) noexcept {
  switch (state) {
    // clang-format off
    case LaneState::connecting: return "connecting";
    case LaneState::active: return "active";
    case LaneState::standby: return "standby";
    case LaneState::stalled: return "stalled";
      // clang-format on
  }
  return "unknown";
}

namespace detail {
namespace {

constexpr std::string_view memory_limits = "check the memory limit, RLIMIT_AS and vm.max_map_count";

// How to raise the limit behind an error code; empty if no limit is behind it.
std::string_view advice_for(int code) noexcept {
  switch (code) {
    case EMFILE:
      return "raise it with ulimit -n";
    case ENFILE:
      return "raise fs.file-max";
    case ETOOMANYREFS:
      return "too many descriptors in flight; raise RLIMIT_NOFILE with ulimit -n";
    case ENOMEM:
    case ENOBUFS:
      return memory_limits;
    case EFBIG:
      return "raise RLIMIT_FSIZE with ulimit -f";
    default:
      return {};
  }
}

}  // namespace

Error out_of_memory() noexcept {
  return make_error(Status::limit_reached, "this process is out of memory ({})", memory_limits);
}

Error system_error(std::string_view what, int code, Status otherwise) noexcept {
  const std::string_view advice = advice_for(code);
  const Status status = advice.empty() ? otherwise : Status::limit_reached;
  std::string reason;
  if (!try_allocating([&] { reason = std::generic_category().message(code); })) {
    return without_text(status);
  }
  if (advice.empty()) return make_error(status, "{}: {}", what, reason);
  if (code != EMFILE) return make_error(status, "{}: {} ({})", what, reason, advice);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return make_error(status, "{}: {} (RLIMIT_NOFILE is {}; {})", what, reason, limit.rlim_cur,
                    advice);
}

}  // namespace detail
}  // namespace keel
