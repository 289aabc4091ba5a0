// Implements `Overlay`: workers on the real transports, each wrapped in a tap.
#include <list>
#include <thread>

#include "core/api/access.hpp"
#include "core/api/context_impl.hpp"
#include "sim/stage.hpp"
#include "transports/system/system.hpp"

namespace keel::detail::sim {
namespace {

/// A paused worker leaves its sockets and rings alone, so that they fill as a stopped process's do.
class RealTap final : public Tap {
 public:
  RealTap(std::unique_ptr<Platform> inner, Tap*& entry) : Tap(std::move(inner)), entry_(entry) {
    entry_ = this;
  }
  ~RealTap() override { entry_ = nullptr; }

  std::size_t poll() override { return paused() ? run_deferred() : Tap::poll(); }

  // A paused worker's unread input would end any sleep at once, so it sleeps here instead.
  bool arm() override {
    if (!paused()) return Tap::arm();
    std::this_thread::sleep_until(std::min(now() + std::chrono::milliseconds(1), paused_until()));
    return false;
  }

 private:
  Tap*& entry_;
};

class RealStage final : public keel::sim::Stage::Impl {
 public:
  ~RealStage() override {
    for (Member& member : members_) Access::abandon(member.worker);
  }

  Worker& add_worker(const Context& context) {
    const std::shared_ptr<ContextImpl>& impl = Access::impl(context);
    if (!impl || !impl->is_of_real_workers)
      throw Exception(
          {Status::invalid_argument, "an overlay needs a context from Context::create"});
    std::unique_ptr<Platform> platform = make_system_platform(*impl->config).value();
    Member& member = members_.emplace_back();
    auto tap = std::make_unique<RealTap>(std::move(platform), member.tap);
    member.worker = Access::make_worker(impl, std::move(tap), {}).value();
    return member.worker;
  }

  Tap* tap(const Worker& worker) override {
    for (Member& member : members_) {
      if (&member.worker == &worker) return member.tap;
    }
    throw_unknown_worker();
  }

 private:
  struct Member {
    Tap* tap = nullptr;
    Worker worker;
  };

  std::list<Member> members_;
};

}  // namespace
}  // namespace keel::detail::sim

namespace keel::sim {

Overlay::Overlay() : Stage(std::make_unique<detail::sim::RealStage>()) {}

Worker& Overlay::add_worker(const Context& context) {
  return static_cast<detail::sim::RealStage&>(impl()).add_worker(context);
}

}  // namespace keel::sim
