// A worker. It owns its parts, none of which knows it: a protocol sees only its `Runtime`.
#pragma once

#include <memory>

#include "core/diag/snapshot.hpp"
#include "core/wireup/wireup.hpp"

namespace keel::detail {

/// It is the first base, because all else refers to it.
struct WorkerResources {
  std::shared_ptr<const Config> settings;
  std::unique_ptr<Platform> platform;
  Identity identity = identity_of(platform->random_value<Token>());
};

class WorkerImpl final : public WorkerResources, public Runtime {
 public:
  WorkerImpl(std::shared_ptr<const Config> its_settings, std::unique_ptr<Platform> its_platform,
             const WorkerOptions& options);

  [[nodiscard]] TimePoint now() override { return platform->now(); }
  [[nodiscard]] std::string name() const override { return worker_name(identity.incarnation); }
  void trim() noexcept override;
  /// Ends everything, and runs the last handlers.
  void stop();

  ProgressLoop loop;
  Regions regions;
  SharedState shared;
  Wireup wireup;

 private:
  HangReport hang_report_;
};

}  // namespace keel::detail
