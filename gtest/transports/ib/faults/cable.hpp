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

  /// `network` is 1 for the `SecondNetwork`.
  explicit Outage(Kind kind = Kind::port_down, int network = 0);
  Outage(const Outage&) = delete;
  Outage& operator=(const Outage&) = delete;
  ~Outage();

 private:
  Kind kind_;
  int network_;
};

/// A second network, which joins a third and a fourth NIC as long as the object lasts.
class SecondNetwork {
 public:
  SecondNetwork();
  SecondNetwork(const SecondNetwork&) = delete;
  SecondNetwork& operator=(const SecondNetwork&) = delete;
  ~SecondNetwork();
};

/// Gives the model that many NICs, in pairs that each have a network. Like most real ones, their
/// atomics are not atomic with respect to the CPU's, so Keel sends its atomics as packets.
void set_usual_nics(int count);

}  // namespace keel::test

#define KEEL_SKIP_UNLESS_CABLE_CAN_BE_CUT() \
  if (!can_cut_cable()) GTEST_SKIP() << "only the model and contrib/soft-roce have a link to cut"
