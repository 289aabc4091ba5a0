// The public context.
#include "keel/context.hpp"

#include "base/error.hpp"
#include "core/api/access.hpp"
#include "core/api/worker_impl.hpp"
#include "transports/system/system.hpp"

namespace keel {

Context::Context(std::shared_ptr<const detail::Config> config) : config_(std::move(config)) {}

Result<Context> Context::create(const Settings& settings) try {
  auto config = detail::make_config(settings, detail::environment_settings());
  if (!config) return config.error();
  return Context(std::make_shared<const detail::Config>(std::move(config).value()));
} catch (const std::bad_alloc&) {
  return detail::out_of_memory();
}

Result<Worker> Context::create_worker(const WorkerOptions& options) const try {
  if (!config_) return Error{Status::invalid_argument, "this context has been moved from"};
  auto platform = detail::make_system_platform(*config_);
  if (!platform) return platform.error();
  return detail::Access::make_worker(config_, std::move(platform).value(), options);
} catch (const std::bad_alloc&) {
  return detail::out_of_memory();
}

std::string_view version() noexcept { return KEEL_VERSION; }

Result<Worker> detail::Access::make_worker(std::shared_ptr<const Config> config,
                                           std::unique_ptr<Platform> platform,
                                           const WorkerOptions& options) try {
  Worker worker;
  worker.impl_ = new WorkerImpl(std::move(config), std::move(platform), options);
  if (!options.progress_thread) return worker;
  const auto free_worker = [impl = worker.impl_] { delete impl; };
  if (auto error = worker.impl_->loop.start_progress_thread(free_worker)) return *error;
  return worker;
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

}  // namespace keel
