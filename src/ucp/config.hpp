// UCX's configuration, as far as it means something to Keel.
#pragma once

#include <string>

#include "keel/context.hpp"
#include "ucp/handles.hpp"

namespace keel::ucp {

class Config : public Handled<Config, HandleKind::config> {
 public:
  /// Reads the variables `UCX_*`, and over them `PREFIX_UCX_*`. `prefix` may be null.
  explicit Config(const char* prefix);

  /// A name that means nothing to Keel is ignored.
  void set(std::string_view name, std::string_view value);
  [[nodiscard]] std::string print() const;

  /// What these mean in Keel's settings, except those that a `KEEL_*` variable sets. It gives
  /// `unreachable` if they leave no transport.
  [[nodiscard]] Result<Settings> settings() const;
  /// Whether a worker may reach only itself.
  [[nodiscard]] bool allows_only_self() const;

 private:
  std::string transports_ = "all";
  std::string devices_ = "all";
  std::string log_level_ = "warn";
  std::string ports_ = "0";
};

}  // namespace keel::ucp
