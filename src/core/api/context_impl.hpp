// A context. Its copies and its workers share it.
#pragma once

#include <atomic>
#include <memory>

#include "base/config.hpp"
#include "core/wireup/context_state.hpp"

namespace keel::detail {

class ContextImpl : NonMovable {
 public:
  /// For real workers.
  explicit ContextImpl(std::shared_ptr<const Config> its_config) noexcept
      : config(std::move(its_config)), is_of_real_workers(true), shares_memory_(config->use_shm) {}
  /// For workers on another platform, which has given the random `secret`.
  ContextImpl(std::shared_ptr<const Config> its_config, const Token& secret, bool shares_memory);
  ~ContextImpl();

  /// It is made on first use, and anew in a forked child, which must not touch its parent's.
  [[nodiscard]] ContextState& state();

  const std::shared_ptr<const Config> config;
  const bool is_of_real_workers;

 private:
  struct ProcessState;

  const bool shares_memory_;
  std::atomic<ProcessState*> state_ = nullptr;
};

}  // namespace keel::detail
