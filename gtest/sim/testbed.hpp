// Two workers that one thread drives, on the simulator or on a real transport. Rules can inject
// faults into either.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "keel/sim.hpp"

namespace keel::test {

class Testbed {
 public:
  /// Payloads above this size go by rendezvous.
  static constexpr std::size_t eager_limit_bytes = 1024;

  /// `transport` is "sim", "shm" or "tcp". With `read`, a rendezvous receiver reads the payload
  /// from the sender's memory if it can.
  static std::unique_ptr<Testbed> make(const std::string& transport, bool read);
  virtual ~Testbed() = default;

  virtual sim::Stage& stage() = 0;
  virtual Worker& worker(int side) = 0;
  /// The host of side 1, as side 0 names it.
  [[nodiscard]] virtual std::string server_host() const = 0;
  /// False if the condition never comes to hold.
  virtual bool run_until(const std::function<bool()>& condition) = 0;
};

}  // namespace keel::test
