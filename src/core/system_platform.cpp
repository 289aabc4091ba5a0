// The platform of real clocks, shared memory and sockets.
#include <vector>

#include "base/crypto.hpp"
#include "core/access.hpp"
#include "transports/reactor.hpp"
#include "transports/shm/transport.hpp"
#include "transports/tcp/transport.hpp"

namespace keel::detail {
namespace {

class SystemPlatform final : public Platform {
 public:
  explicit SystemPlatform(std::unique_ptr<Reactor> reactor)
      : reactor_(std::move(reactor)), tcp_(tcp::make_transport(*reactor_)) {
    if (reactor_->config().use_shm) {
      shm_ = shm::make_transport(*reactor_);
      transports_.push_back(shm_.get());
    }
    if (reactor_->config().use_tcp) transports_.push_back(tcp_.get());
  }

  TimePoint now() override { return Reactor::now(); }
  void random(MutableBytes bytes) override { fill_random(bytes); }
  std::span<Transport* const> transports() override { return transports_; }
  PortTransport& port_transport() override { return *tcp_; }

  std::size_t poll() override { return reactor_->poll(); }
  void flush() override { reactor_->flush(); }
  bool arm() override { return reactor_->arm(); }
  bool sleep(TimePoint until) override {
    reactor_->sleep(until);
    return true;
  }
  void notify() override { reactor_->notify(); }
  int descriptor() override { return reactor_->descriptor(); }

  TimerQueue& timers() override { return reactor_->timers(); }
  Counters& counters() override { return reactor_->counters(); }

 private:
  std::unique_ptr<Reactor> reactor_;
  std::unique_ptr<PortTransport> tcp_;
  std::unique_ptr<Transport> shm_;
  std::vector<Transport*> transports_;
};

}  // namespace

Result<std::unique_ptr<Platform>> make_system_platform(const Config& config) {
  auto reactor = Reactor::create(config);
  if (!reactor) return reactor.error();
  return std::unique_ptr<Platform>(std::make_unique<SystemPlatform>(std::move(reactor).value()));
}

}  // namespace keel::detail
