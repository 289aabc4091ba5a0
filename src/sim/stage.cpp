// The calls that a world and an overlay share.
#include "sim/stage.hpp"

namespace keel::sim {

void Stage::Impl::throw_unknown_worker() {
  throw Exception({Status::invalid_argument,
                   "the worker is not one of this stage's: pass the reference from add_worker"});
}

Stage::Stage(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Stage::~Stage() = default;

void Stage::add_rule(Worker& worker, Rule rule) {
  if (auto* tap = impl_->tap(worker)) tap->add_rule(std::move(rule));
}

void Stage::crash(Worker& worker) {
  if (auto* tap = impl_->tap(worker)) tap->crash();
}

void Stage::pause(Worker& worker, Duration duration) {
  if (auto* tap = impl_->tap(worker)) tap->pause(duration);
}

}  // namespace keel::sim
