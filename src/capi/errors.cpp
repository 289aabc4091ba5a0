// The message for each status, and each thread's last error.
#include "capi/errors.hpp"

#include <array>
#include <cstdio>
#include <new>

#include "keel/context.hpp"

namespace keel::capi {
namespace {

// No allocation, since running out of memory is among the errors.
thread_local std::array<char, 1024> last_error{};

constexpr const char* meaning(Status status) noexcept {
  switch (status) {
    // clang-format off
    case Status::ok: return "done";
    case Status::pending: return "not finished yet";
    case Status::cancelled: return "it was cancelled before it had any effect";
    case Status::timed_out: return "its time passed before it had any effect";
    case Status::truncated: return "the buffer is too short";
    case Status::declined: return "the receiver discarded the message";
    case Status::no_handler: return "the receiver has no handler with that ID";
    case Status::closed: return "the endpoint is closing or has closed";
    case Status::aborted: return "this side gave the endpoint up, or destroyed the worker";
    case Status::peer_failed: return "the peer exited, gave the connection up or was cut off";
    case Status::unreachable: return "no connection to the peer could be made";
    case Status::rejected: return "the peer turned the connection down";
    case Status::protocol_error: return "the peer sent something that the protocol forbids";
    case Status::outcome_unknown: return "the endpoint ended or the batch was stopped, and the peer may or may not have the data";
    case Status::limit_reached: return "a setting or a limit of the system is exhausted";
    case Status::invalid_argument: return "a handle is null, stale or another worker's, or an argument is wrong";
    case Status::unsupported: return "this build does not have that version or feature";
    case Status::system_error: return "the operating system refused";
    case Status::invalid_key: return "the key is damaged or another worker's, or its region has gone";
    case Status::out_of_bounds: return "the access does not lie inside the region";
    case Status::access_denied: return "the region does not have that right";
    case Status::interrupted: return "a signal has ended the wait";
      // clang-format on
  }
  return "a status that this release does not know";
}

}  // namespace

void refuse(const char* why, Status status) { throw Exception({status, why}); }

keel_status_t fail(const char* call, Status status, std::string_view why) noexcept {
  if (why.empty()) why = meaning(status);
  (void)std::snprintf(last_error.data(), last_error.size(), "%s: %.*s", call,
                      static_cast<int>(why.size()), why.data());
  return static_cast<keel_status_t>(status);
}

keel_status_t fail_by_exception(const char* call) noexcept {
  try {
    throw;
  } catch (const Exception& error) {
    return fail(call, error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return fail(call, Status::limit_reached, "out of memory");
  } catch (const std::length_error&) {
    return fail(call, Status::invalid_argument, "a size or a count is beyond all memory");
  } catch (const std::exception& error) {
    return fail(call, Status::system_error, error.what());
  } catch (...) {
    return fail(call, Status::system_error, "a handler threw an exception");
  }
}

}  // namespace keel::capi

// Both views are of literals, which end with a zero byte.
const char* keel_version() { return keel::version().data(); }
const char* keel_status_name(keel_status_t status) {
  return keel::to_string(keel::Status{status}).data();
}
const char* keel_status_message(keel_status_t status) {
  return keel::capi::meaning(keel::Status{status});
}
const char* keel_last_error() { return keel::capi::last_error.data(); }
