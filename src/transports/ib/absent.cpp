// Stands in for the verbs transport in a build without it, and reports why it is missing.
#include "transports/ib/transport.hpp"

#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

Error not_built() {
  return make_error(
      Status::unreachable,
      "this Keel was built without it; install rdma-core, and build with -DKEEL_WITH_IB=ON");
}

class Absent final : public Transport {
 public:
  [[nodiscard]] std::string_view name() const override { return "ib"; }
  [[nodiscard]] TransportCapabilities capabilities() const override { return {.is_upgrade = true}; }
  std::optional<Error> why_unavailable() override { return not_built(); }
};

}  // namespace

std::unique_ptr<Transport> make_transport(Reactor& /*reactor*/) {
  return std::make_unique<Absent>();
}

TransportInfo query(const Config& /*config*/) { return {"ib", false, not_built().message}; }

}  // namespace keel::detail::ib
