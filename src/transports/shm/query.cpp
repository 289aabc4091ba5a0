// Tries what the shared-memory transport needs of the kernel, and says what it finds.
#include <sys/uio.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/rseq.hpp"
#include "transports/shm/peer.hpp"
#include "transports/shm/segment.hpp"
#include "transports/shm/transport.hpp"
#include "transports/shm/wireup.hpp"

namespace keel::detail::shm {
namespace {

DeviceInfo query_rings(const Config& config) {
  const auto refused = [](const Error& error) { return DeviceInfo{"memfd", false, error.message}; };
  if (const auto socket = make_socket(); !socket) return refused(socket.error());
  const auto file = make_segment_file(config.shm_ring_bytes);
  if (!file) return refused(file.error());
  if (const auto segment = Segment::map(*file, Side::connector); !segment) {
    return refused(segment.error());
  }
  return {"memfd", true, "rings can be made, sealed and mapped"};
}

DeviceInfo query_cma(const Config& config) {
  const auto refused = [](const std::string& why) {
    return DeviceInfo{"cross-memory", false, why + "; large messages go through the rings"};
  };
  if (config.shm_cross_memory == CrossMemory::never) {
    return refused("the setting shm_cross_memory is never");
  }
  char from = 0;
  char into = 0;
  const iovec remote{&from, 1};
  const iovec local{&into, 1};
  if (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) != 1) {
    return refused(system_error("process_vm_readv is refused", errno).message);
  }
  // Root has the capability that lifts the scopes 1 and 2, unless a container has dropped it.
  const auto setting = words_of_file("/proc/sys/kernel/yama/ptrace_scope");
  const char scope = setting.empty() ? '0' : setting.front().front();  // empty without Yama
  if (scope == '3' || (scope != '0' && geteuid() != 0)) {
    return refused(
        fmt::format("kernel.yama.ptrace_scope is {}, and must be 0 to read any peer", scope));
  }
  return {"cross-memory", true, "process_vm_readv works, for peers that this process may trace"};
}

DeviceInfo query_mapped_stores() {
  const std::string_view lack = explain_missing_rseq();
  if (!lack.empty()) return {"mapped-stores", false, std::string(lack)};
  return {"mapped-stores", true, "puts and atomics reach allocated regions without their owner"};
}

}  // namespace

TransportInfo query(const Config& config) {
  TransportInfo info{"shm",
                     false,
                     "the setting transports leaves it out",
                     {query_rings(config), query_cma(config), query_mapped_stores()}};
  if (!config.use_shm) return info;
  info.usable = info.devices.front().usable;
  info.reason = info.usable
                    ? "it reaches this user's workers on this host, in this network namespace"
                    : info.devices.front().reason;
  return info;
}

}  // namespace keel::detail::shm
