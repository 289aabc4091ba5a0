// Finds the other ranks through `gaspi_run`.
#include "gaspi/launcher.hpp"
#include "gaspi/run_protocol.hpp"

namespace keel::gaspi {
namespace {

class RunLauncher final : public Launcher {
 public:
  RunLauncher() { place_ = {number_variable(rank_variable), number_variable(rank_count_variable)}; }

  Addresses exchange(Worker& worker) override {
    const Endpoint launcher = worker.connect(from_hex(variable(launcher_variable))).value();
    const auto finish = [&](Request request) {
      const Completion end = worker.wait(request);
      if (end.status == Status::ok) return end;
      throw std::runtime_error("cannot get the ranks' addresses from gaspi_run: " +
                               worker.info(launcher)->error.message);
    };
    const Address own = worker.address().value();
    finish(worker.send(launcher, place_.rank, own));
    Addresses addresses;
    Address buffer(max_address_bytes);
    for (Tag rank = 0; rank < place_.rank_count; ++rank) {
      const Completion end = finish(worker.receive({.tag = rank, .source = launcher}, buffer));
      addresses.emplace_back(buffer.data(), buffer.data() + end.message.length);
    }
    // From here on, the job needs nothing of the launcher.
    (void)worker.wait(worker.close(launcher, {.force = true}));
    return addresses;
  }
};

}  // namespace

std::unique_ptr<Launcher> make_run_launcher() { return std::make_unique<RunLauncher>(); }

}  // namespace keel::gaspi
