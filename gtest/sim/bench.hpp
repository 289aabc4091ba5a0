// Two workers that rules can harm, on the simulator or on a real transport, driven by one thread.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "keel/sim.hpp"

namespace keel::test {

class Bench {
 public:
  /// Payloads above this size go by rendezvous.
  static constexpr std::size_t eager_limit_bytes = 1024;

  /// `transport` is "sim", "shm" or "tcp". With `read`, a receiver reads its payloads if it can.
  static std::unique_ptr<Bench> make(const std::string& transport, bool read);
  virtual ~Bench() = default;

  virtual sim::Stage& stage() = 0;
  virtual Worker& worker(int side) = 0;
  /// The host of side 1, as side 0 names it.
  [[nodiscard]] virtual std::string server_host() const = 0;
  /// False if the condition never comes to hold.
  virtual bool run_until(const std::function<bool()>& condition) = 0;
};

}  // namespace keel::test
