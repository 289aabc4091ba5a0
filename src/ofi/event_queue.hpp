// The event queue. The provider has no events of its own, so it holds only what its client writes.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "ofi/provider.hpp"
#include "ofi/waiting.hpp"

namespace keel::ofi {

class EventQueue : public Object<fid_eq> {
 public:
  static int open(Fabric& fabric, fi_eq_attr* attributes, fid_eq** result, void* context);
  EventQueue(Fabric& fabric, fi_wait_obj kind, void* context);

  ssize_t read(std::uint32_t* type, void* buffer, std::size_t size_bytes, std::uint64_t flags) {
    return wait(type, buffer, size_bytes, 0, flags);
  }
  ssize_t wait(std::uint32_t* type, void* buffer, std::size_t size_bytes, int timeout_ms,
               std::uint64_t flags);
  ssize_t write(std::uint32_t type, const void* data, std::size_t size_bytes, std::uint64_t flags);
  int control(int command, void* argument) { return wait_object_.control(command, argument); }
  int try_wait();

 private:
  struct Event {
    std::uint32_t type;
    std::vector<char> data;
  };

  Use<Fabric> fabric_;
  std::mutex mutex_;
  std::deque<Event> events_;
  WaitObject wait_object_;  // its eventfd is readable while there are events
};

}  // namespace keel::ofi
