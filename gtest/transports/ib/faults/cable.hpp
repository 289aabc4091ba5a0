// The network between the two NICs, where a test may cut it: on the model, and in the guest of
// contrib/soft-roce. A host's own interfaces are never touched.
#pragma once

namespace keel::test {

[[nodiscard]] bool is_in_guest();
[[nodiscard]] bool can_cut_cable();

/// Lasts as long as the object.
class Outage {
 public:
  enum class Kind {
    port_down,
    packets_lost,  // which neither NIC is told
  };

  explicit Outage(Kind kind = Kind::port_down);
  Outage(const Outage&) = delete;
  Outage& operator=(const Outage&) = delete;
  ~Outage();
};

}  // namespace keel::test

#define KEEL_SKIP_UNLESS_CABLE_CAN_BE_CUT() \
  if (!can_cut_cable()) GTEST_SKIP() << "only the model and contrib/soft-roce have a link to cut"
