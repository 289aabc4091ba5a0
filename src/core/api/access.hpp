// How the rest of the library, and its tests, make a worker on a platform of their choosing.
#pragma once

#include <memory>

#include "base/config.hpp"
#include "keel/context.hpp"
#include "transports/platform.hpp"

namespace keel::detail {

struct Access {
  static Result<Worker> make_worker(std::shared_ptr<ContextImpl> context,
                                    std::unique_ptr<Platform> platform,
                                    const WorkerOptions& options);
  /// The worker gets a context of its own.
  static Result<Worker> make_worker(std::shared_ptr<const Config> config,
                                    std::unique_ptr<Platform> platform,
                                    const WorkerOptions& options);

  /// Destroys a worker as the death of its process would: no handler runs.
  static void abandon(Worker& worker) noexcept;
  /// For a platform, inside its poll.
  [[nodiscard]] static bool has_own_work(const Worker& worker) noexcept;

  static WorkerImpl* worker(const Worker& worker) noexcept { return worker.impl_; }
  /// These two give null for a context that has been moved from.
  static const std::shared_ptr<ContextImpl>& impl(const Context& context) noexcept {
    return context.impl_;
  }
  static std::shared_ptr<const Config> config(const Context& context) noexcept;
  static Context make_context(std::shared_ptr<ContextImpl> impl) {
    return Context(std::move(impl));
  }
};

}  // namespace keel::detail
