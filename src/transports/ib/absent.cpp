// Takes the verbs transport's place in a build without it, and says so.
#include "transports/ib/transport.hpp"

#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

Error not_built() {
  return make_error(
      Status::unreachable,
      "this Keel was built without it; install rdma-core, and build with -DKEEL_WITH_IB=ON");
}

class Absent final : public Rdma {
 public:
  std::optional<Error> absence() override { return not_built(); }
  Result<std::unique_ptr<RdmaLane>> offer(std::string /*remote*/) override { return not_built(); }
  Result<std::unique_ptr<RdmaLane>> answer(std::string /*remote*/, ConstBytes /*card*/) override {
    return not_built();
  }
  void add_region(Region /*id*/, MutableBytes /*memory*/, const RegionTraits& /*traits*/) override {
  }
  Exposer prepare_exposure(MutableBytes /*memory*/, Rights /*rights*/) override { return {}; }
  void remove_region(Region /*id*/, MutableBytes /*memory*/) override {}
};

}  // namespace

std::unique_ptr<Rdma> make_transport(Reactor& /*reactor*/) { return std::make_unique<Absent>(); }

TransportInfo query(const Config& /*config*/) { return {rdma_name, false, not_built().message}; }

}  // namespace keel::detail::ib
