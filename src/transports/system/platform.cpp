// The platform of real clocks, shared memory, sockets and NICs.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/crypto.hpp"
#include "base/error.hpp"
#include "transports/ib/transport.hpp"
#include "transports/pending_limit.hpp"
#include "transports/reactor.hpp"
#include "transports/shm/transport.hpp"
#include "transports/system/system.hpp"
#include "transports/tcp/transport.hpp"

namespace keel::detail {
namespace {

class SystemPlatform final : public Platform {
 public:
  explicit SystemPlatform(std::unique_ptr<Reactor> reactor)
      : reactor_(std::move(reactor)), tcp_(tcp::make_transport(*reactor_)) {
    const Config& config = reactor_->config();
    ranking_ = {{{"shm", config.use_shm}, {"ib", config.use_ib}, {"tcp", config.use_tcp}}};
    if (config.use_shm) shm_ = shm::make_transport(*reactor_);
    if (config.use_ib) ib_ = ib::make_transport(*reactor_);
    if (shm_) transports_.push_back(shm_.get());
    if (ib_) transports_.push_back(ib_.get());
    // The wireup of verbs begins on TCP.
    if (config.use_tcp || (ib_ && !ib_->why_unavailable())) transports_.push_back(tcp_.get());
  }

  TimePoint now() override { return Reactor::now(); }
  void random(MutableBytes bytes) override { fill_random(bytes); }
  std::span<Transport* const> transports() override { return transports_; }
  PortTransport& port_transport() override { return *tcp_; }
  std::span<const RankedTransport> ranking() override { return ranking_; }

  std::size_t pending_room() noexcept override {
    constexpr std::size_t least = 8;  // so that a flood at one worker does not starve the others
    const std::size_t share = pending_descriptor_share();
    const std::size_t others = PendingSlot::in_process(PendingStage::handshake) - pending_.size();
    return std::max(share - std::min(others, share), std::min(least, share));
  }
  void note_pending(std::size_t count) noexcept override { pending_.resize(count); }

  std::size_t poll() override { return reactor_->poll(); }
  void overlook_timer() noexcept override { reactor_->overlook_event(); }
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
  std::unique_ptr<Transport> ib_;
  std::array<RankedTransport, 3> ranking_{};
  std::vector<Transport*> transports_;
  PendingSlot pending_{PendingStage::handshake, 0};
};

}  // namespace

Result<std::unique_ptr<Platform>> make_system_platform(const Config& config) {
  auto reactor = Reactor::create(config);
  if (!reactor) return reactor.error();
  std::unique_ptr<Platform> platform = std::make_unique<SystemPlatform>(std::move(reactor).value());
  Transport* upgrade = platform->upgrade_transport();
  if (upgrade == nullptr || platform->transports().size() > 1) return platform;
  return make_error(
      Status::unsupported, "the setting transports (KEEL_TRANSPORTS) allows only ib, but {}",
      upgrade->why_unavailable().value_or(Error{Status::unsupported, "it failed"}).message);
}

}  // namespace keel::detail
