// The testbed on the simulator, and the one on a real transport.
#include "sim/testbed.hpp"

#include <poll.h>

#include <array>

namespace keel::test {
namespace {

Setting cross_memory(bool read) { return {"shm_cross_memory", read ? "always" : "never"}; }

class SimulatedTestbed final : public Testbed {
 public:
  explicit SimulatedTestbed(bool read)
      : world_(1, {.network = {.window_bytes = 100'000,
                               .readable_chance = 1,
                               .refused_read_chance = 0,
                               .eager_limit_bytes = eager_limit_bytes},
                   .settings = {cross_memory(read)}}) {}

  sim::Stage& stage() override { return world_; }
  Worker& worker(int side) override { return *workers_.at(side); }
  [[nodiscard]] std::string server_host() const override { return "server"; }
  bool run_until(const std::function<bool()>& condition) override {
    return world_.run_until(condition);
  }

 private:
  sim::World world_;
  std::array<Worker*, 2> workers_{&world_.add_worker("client"), &world_.add_worker("server")};
};

class RealTestbed final : public Testbed {
 public:
  RealTestbed(const std::string& transport, bool read)
      : context_(Context::create({{"transports", transport},
                                  {"tcp_interfaces", "lo"},
                                  {"tcp_eager_limit", std::to_string(eager_limit_bytes)},
                                  {"shm_eager_limit", std::to_string(eager_limit_bytes)},
                                  cross_memory(read)})
                     .value()) {}

  sim::Stage& stage() override { return overlay_; }
  Worker& worker(int side) override { return *workers_.at(side); }
  [[nodiscard]] std::string server_host() const override { return "127.0.0.1"; }

  bool run_until(const std::function<bool()>& condition) override {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    for (bool idle = false; !condition();) {
      if (std::chrono::steady_clock::now() > limit) return false;
      if (idle && worker(0).arm() && worker(1).arm()) {
        std::array<pollfd, 2> descriptors{
            {{worker(0).descriptor(), POLLIN, 0}, {worker(1).descriptor(), POLLIN, 0}}};
        poll(descriptors.data(), descriptors.size(), 1000);
      }
      const std::size_t events = worker(0).progress();
      idle = events + worker(1).progress() == 0;
    }
    return true;
  }

 private:
  Context context_;
  sim::Overlay overlay_;
  std::array<Worker*, 2> workers_{&overlay_.add_worker(context_), &overlay_.add_worker(context_)};
};

}  // namespace

std::unique_ptr<Testbed> Testbed::make(const std::string& transport, bool read) {
  if (transport == "sim") return std::make_unique<SimulatedTestbed>(read);
  return std::make_unique<RealTestbed>(transport, read);
}

}  // namespace keel::test
