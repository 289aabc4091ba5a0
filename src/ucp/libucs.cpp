// The two functions of libucs that clients such as UCXX call without linking to it, since UCX's
// libucp brings it along. Where the program does link to libucs, these pass the call on.
#include <dlfcn.h>

#include <array>
#include <cstdarg>
#include <cstdio>

#include "ucp/entry.hpp"

namespace keel::ucp {
namespace {

// Programs compare these texts, so they are UCX's. It has one for each code that the drop-in gives.
const char* text_of(Code code) noexcept {
  switch (code) {
    case Code::ok:
      return "Success";
    case Code::in_progress:
      return "Operation in progress";
    case Code::no_resource:
      return "No resources are available to initiate the operation";
    case Code::io_error:
      return "Input/output error";
    case Code::no_memory:
      return "Out of memory";
    case Code::invalid_param:
      return "Invalid parameter";
    case Code::unreachable:
      return "Destination is unreachable";
    case Code::invalid_addr:
      return "Address not valid";
    case Code::message_truncated:
      return "Message truncated";
    case Code::no_device:
      return "No such device";
    case Code::busy:
      return "Device is busy";
    case Code::canceled:
      return "Request canceled";
    case Code::out_of_range:
      return "Index out of range";
    case Code::unsupported:
      return "Unsupported operation";
    case Code::rejected:
      return "Operation rejected by remote peer";
    case Code::not_connected:
      return "Endpoint is not connected";
    case Code::connection_reset:
      return "Connection reset by remote peer";
    case Code::endpoint_timeout:
      return "Endpoint timeout";
    default:
      return "Unknown error";
  }
}

template <class Function>
Function* in_libucs(const char* name) noexcept {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

KEEL_UCP const char* ucs_status_string(Code code) {
  const auto original = in_libucs<decltype(ucs_status_string)>("ucs_status_string");
  return original != nullptr ? original(code) : text_of(code);
}

// The caller has checked the level already.
// NOLINTNEXTLINE(cert-dcl50-cpp): the signature is UCX's.
KEEL_UCP [[gnu::format(printf, 6, 7)]] void ucs_log_dispatch(const char* file, unsigned line,
                                                             const char* function, int level,
                                                             void* component, const char* format,
                                                             ...) {
  std::array<char, 2048> text{};
  std::va_list arguments;
  va_start(arguments, format);
  (void)std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  if (const auto original = in_libucs<decltype(ucs_log_dispatch)>("ucs_log_dispatch"))
    return original(file, line, function, level, component, "%s", text.data());
  (void)std::fprintf(stderr, "%s:%u: %s\n", file, line, text.data());
}

}  // namespace keel::ucp
