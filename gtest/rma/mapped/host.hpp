// Workers on one host, and what the kernel says about the memory that they share.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <sstream>

#include "failure/process.hpp"
#include "mem/store_guard.hpp"
#include "support/regions.hpp"

namespace keel::test {

inline Worker make_shm_worker() {
  return Context::create({{"transports", "shm"}})->create_worker().value();
}

inline bool has_rseq() {
  const detail::StoreGate to_another_process;
  return detail::StoreContext().prepare(to_another_process);
}

/// Eight bytes of `pattern(8, 1)`, in static memory that outlives every put.
inline ConstBytes some_word() {
  static const Bytes word = pattern(8, 1);
  return word;
}

struct ExportedRegion : OwnedRegion {
  RemoteKey key;
};

inline ExportedRegion export_region(Worker& worker, Region region) {
  return {{region, worker.memory(region).value()},
          RemoteKey::unpack(worker.pack_key(region).value()).value()};
}

inline ExportedRegion export_region(Worker& worker, std::size_t size_bytes) {
  return export_region(worker, worker.allocate(size_bytes).value());
}

/// Connects two workers of this thread, and returns the first's endpoint.
inline Endpoint connect_workers(Worker& one, Worker& other) {
  const Endpoint peer = one.connect(other.address().value()).value();
  while (one.info(peer)->state == EndpointState::connecting) {
    one.progress();
    other.progress();
  }
  return peer;
}

/// Connects to a worker of another process, which learns its endpoint from `accept_initiator`.
inline Endpoint connect_to_owner(Worker& worker, const Address& address) {
  const Endpoint peer = worker.connect(address).value();
  const pid_t own = getpid();
  EXPECT_EQ(worker.wait(worker.connected(peer), wait_limit).status, Status::ok);
  EXPECT_EQ(worker.wait(worker.send(peer, 1, {&own, sizeof own}), wait_limit).status, Status::ok);
  return peer;
}

struct RemoteInitiator {
  Endpoint endpoint;
  pid_t pid;
};

inline RemoteInitiator accept_initiator(Worker& worker) {
  pid_t pid = 0;
  const Completion hello = worker.wait(worker.receive({.tag = 1}, {&pid, sizeof pid}), wait_limit);
  if (hello.status != Status::ok) throw std::runtime_error("no initiator came");
  return {hello.message.source, pid};
}

/// The bytes that are allocated in the arenas and live tables of this process's workers.
inline std::size_t owned_bytes() {
  std::size_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    struct stat status {};
    if (std::filesystem::read_symlink(entry, ignored).string().starts_with("/memfd:keel-region") &&
        stat(entry.path().c_str(), &status) == 0) {
      bytes += static_cast<std::size_t>(status.st_blocks) * 512;
    }
  }
  return bytes;
}

struct SharedMapping {
  MutableBytes bytes;
  bool is_writable = false;
  std::size_t resident_bytes = 0;
  std::string flags{};
};

/// This process's mappings of the memory files whose name starts with `name`.
inline std::vector<SharedMapping> shared_mappings(const std::string& name) {
  std::vector<SharedMapping> found;
  bool is_wanted = false;
  for (const std::string& line : lines_of("/proc/self/smaps")) {
    std::istringstream words(line);
    std::string first;
    words >> first;
    if (!first.ends_with(':')) {
      is_wanted = line.find("/memfd:" + name) != std::string::npos;
      if (!is_wanted) continue;
      const std::uintptr_t start = std::stoul(first, nullptr, 16);
      const std::uintptr_t end = std::stoul(first.substr(first.find('-') + 1), nullptr, 16);
      found.push_back({{reinterpret_cast<std::byte*>(start), end - start},
                       line.find(" rw-s ") != std::string::npos});
    } else if (is_wanted && first == "Rss:") {
      words >> found.back().resident_bytes;
      found.back().resident_bytes *= kib;
    } else if (is_wanted && first == "VmFlags:") {
      found.back().flags = line + " ";
    }
  }
  return found;
}

}  // namespace keel::test
