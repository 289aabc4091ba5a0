// Workers that one thread drives in turn, each of which may see RDMA NICs of its own.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "keel/keel.hpp"
#include "support/checks.hpp"
#include "support/payload.hpp"
#include "util/non_movable.hpp"
#include "verbs_model/control.hpp"

namespace keel::test {

using Devices = std::vector<verbs_model::Device>;

/// Tests that hold on any NIC. On the model, they must leave no object and no violation.
class OnAnyDevice : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};

class OnModel : public OnAnyDevice {
 protected:
  void SetUp() override;
  static verbs_model::Control& model() { return *verbs_model::find(); }
};

class Party : NonMovable {
 public:
  /// True if it may sleep until its descriptor is readable.
  virtual bool take_turn() = 0;
  virtual int descriptor() = 0;
  /// What it waits for.
  virtual std::string describe() { return {}; }

 protected:
  ~Party() = default;
};

/// Throws if the condition never comes to hold.
void drive(const std::vector<Party*>& parties, const std::function<bool()>& condition);

/// Loopback, and verbs before TCP; then `more`.
[[nodiscard]] Settings settings_with(const Settings& more);

struct Host {
  std::optional<Devices> devices{};  // if not set, those that the process has
  Settings settings{};
  std::function<void()> before_each_call{};
};

/// One NIC with one port, which `change` may alter. `number` is in the port's addresses.
using DeviceChange = std::function<void(verbs_model::Device&)>;
[[nodiscard]] Host infiniband_host(std::uint8_t number, const DeviceChange& change = {});
[[nodiscard]] Host roce_host(std::uint8_t number, const std::vector<verbs_model::Gid>& gids = {});
[[nodiscard]] Host with(Host host, const Settings& more);
[[nodiscard]] TransportInfo query_of(const Host& host);

// NOLINTNEXTLINE(*-virtual-class-destructor): it is final
class Side final : public Party {
 public:
  explicit Side(Host host = {});

  /// Makes the process look like this side's host.
  Worker* operator->();
  [[nodiscard]] std::vector<EndpointInfo> endpoints();
  [[nodiscard]] std::uint64_t counter(std::string_view name) { return *worker_.counter(name); }

  bool take_turn() override { return (*this)->progress() == 0 && worker_.arm(); }
  int descriptor() override { return worker_.descriptor(); }
  std::string describe() override { return to_string(*snapshot(worker_), 8); }

 private:
  Host host_;
  Worker worker_;
};

enum class Way { address, short_address, listener, listener_with_key };
inline constexpr std::array every_way{Way::address, Way::short_address, Way::listener,
                                      Way::listener_with_key};

/// Opens a listener, and returns its `host:port`.
[[nodiscard]] std::string listen_on(Side& server, std::string_view key = {});
[[nodiscard]] Endpoint dial(Side& client, Side& server, Way way = Way::address);
/// Waits until the endpoint is open or has failed.
EndpointInfo settle(Side& client, Side& server, Endpoint endpoint);
inline EndpointInfo connect(Side& client, Side& server, Way way = Way::address) {
  return settle(client, server, dial(client, server, way));
}
/// The status of a request of `owner`'s.
[[nodiscard]] Status finish(Side& owner, Party& other, Request request);
/// Sends messages of each kind there and back, and checks that they went by `transport`.
void expect_talk(Side& client, Side& server, const EndpointInfo& endpoint,
                 std::string_view transport);

[[nodiscard]] testing::AssertionResult says(std::string_view text, std::string_view words);
/// Waits until the model has only so many. It does nothing on a real NIC.
void await_queue_pairs(const std::vector<Party*>& parties, int count);

}  // namespace keel::test
