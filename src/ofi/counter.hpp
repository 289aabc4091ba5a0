// The counter: how many operations have succeeded, and how many have failed.
#pragma once

#include <cstdint>

#include "ofi/domain.hpp"

namespace keel::ofi {

class Counter : public Object<fid_cntr> {
 public:
  static int open(Domain& parent, fi_cntr_attr* attributes, fid_cntr** result, void* context);
  Counter(Domain& parent, fi_wait_obj kind, void* context);
  void shut_down() { domain->remove_waiter(wait_object_.event_fd()); }

  int wait(std::uint64_t threshold, int timeout_ms);
  int control(int command, void* argument) { return wait_object_.control(command, argument); }
  int try_wait();

  const Use<Domain> domain;
  std::uint64_t successes = 0;
  std::uint64_t failures = 0;

 private:
  WaitObject wait_object_;
  std::uint64_t total_at_try_wait_ = 0;
};

}  // namespace keel::ofi
