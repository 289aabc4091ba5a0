// The entry point, and the calls on a fabric.
#include "ofi/provider.hpp"

#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <span>

#include "ofi/completion_queue.hpp"
#include "ofi/counter.hpp"
#include "ofi/domain.hpp"
#include "ofi/event_queue.hpp"

namespace keel::ofi {
namespace {

int open_fabric(fi_fabric_attr* attributes, fid_fabric** result, void* context) noexcept {
  if (attributes->name != nullptr && std::string_view(attributes->name) != provider_name) {
    return -FI_ENODATA;
  }
  *result = new (std::nothrow) Fabric(context);
  return *result != nullptr ? 0 : -FI_ENOMEM;
}

int try_wait_on(fid* handle) {
  if (handle == nullptr) return -FI_EINVAL;
  switch (handle->fclass) {
    case FI_CLASS_CQ:
      return object_of<CompletionQueue>(handle).try_wait();
    case FI_CLASS_CNTR:
      return object_of<Counter>(handle).try_wait();
    case FI_CLASS_EQ:
      return object_of<EventQueue>(handle).try_wait();
    default:
      return -FI_EINVAL;
  }
}

int try_wait(Fabric& /*fabric*/, fid** handles, int count) {
  if (count < 0 || (handles == nullptr && count > 0)) return -FI_EINVAL;
  for (fid* handle : std::span(handles, count)) {
    if (const int result = try_wait_on(handle)) return result;
  }
  return 0;
}

fi_ops fabric_basics = basic_table<Fabric>();
fi_ops_fabric fabric_calls = {.size = sizeof(fi_ops_fabric),
                              .domain = unlocked<&Domain::open>,
                              .passive_ep = unsupported,
                              .eq_open = unlocked<&EventQueue::open>,
                              .wait_open = unsupported,
                              .trywait = unlocked<&try_wait>};

fi_provider provider = {.version = FI_VERSION(KEEL_MAJOR, KEEL_MINOR),
                        .name = provider_name,
                        .getinfo = get_info,
                        .fabric = open_fabric};

}  // namespace

Fabric::Fabric(void* context) noexcept : Object(FI_CLASS_FABRIC, context, fabric_basics) {
  ops = &fabric_calls;
}

bool prefers_automatic_progress() {
  int is_set = 0;
  return fi_param_get(&provider, "auto_progress", &is_set) == 0 && is_set != 0;
}

void warn(std::string_view message) noexcept {
  if (fi_log_enabled(&provider, FI_LOG_WARN, FI_LOG_CORE) == 0) return;
  fi_log(&provider, FI_LOG_WARN, FI_LOG_CORE, provider_name, 0, "%.*s\n",
         static_cast<int>(message.size()), message.data());
}

int error_number(Status status) noexcept {
  switch (status) {
    case Status::ok:
      return 0;
    case Status::cancelled:
      return FI_ECANCELED;
    case Status::truncated:
      return FI_ETRUNC;
    case Status::closed:
      return FI_ESHUTDOWN;
    case Status::timed_out:  // the only deadline is that of `Endpoint::abort_connection`
    case Status::aborted:
      return FI_ECONNABORTED;
    case Status::peer_failed:
    case Status::outcome_unknown:
      return FI_ECONNRESET;
    case Status::unreachable:
      return FI_EHOSTUNREACH;
    case Status::rejected:
      return FI_ECONNREFUSED;
    case Status::limit_reached:
      return FI_ENOSPC;
    case Status::invalid_argument:
      return FI_EINVAL;
    case Status::unsupported:
      return FI_EOPNOTSUPP;
    case Status::invalid_key:
      return FI_EKEYREJECTED;
    case Status::out_of_bounds:
    case Status::access_denied:
      return FI_EACCES;
    default:
      return FI_EIO;
  }
}

int refuse(const Error& error) {
  warn(error.message);
  return -error_number(error.status);
}

char* copy_text(std::string_view text, char* buffer, std::size_t size_bytes) noexcept {
  if (buffer != nullptr && size_bytes > 0) buffer[text.copy(buffer, size_bytes - 1)] = '\0';
  return buffer;
}

}  // namespace keel::ofi

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  // libfabric passes over a provider that is older than the version its client asks for, and this
  // one keeps to what all versions since 1.17 share.
  keel::ofi::provider.fi_version = fi_version();
  fi_param_define(&keel::ofi::provider, "auto_progress", FI_PARAM_BOOL,
                  "Give each domain a progress thread, unless its client asks for manual progress "
                  "(default: no)");
  return &keel::ofi::provider;
}
