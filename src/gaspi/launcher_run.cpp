// Finds the other ranks through `gaspi_run`.
#include "gaspi/launcher.hpp"
#include "gaspi/run_protocol.hpp"

namespace keel::gaspi {
namespace {

class RunLauncher final : public Launcher {
 public:
  RunLauncher() { place_ = {number_variable(rank_variable), number_variable(rank_count_variable)}; }

  Addresses exchange(Worker& worker, const Patience& patience) override {
    if (endpoint_ == Endpoint::none) {
      endpoint_ = worker.connect(from_hex(variable(launcher_variable))).value();
      own_ = worker.address().value();
      (void)worker.on_complete(worker.send(endpoint_, place_.rank, own_), [](const Completion&) {});
    }
    while (addresses_.size() < place_.rank_count) {
      if (!receive_)
        receive_ = worker.receive({.tag = addresses_.size(), .source = endpoint_}, buffer_);
      const Completion end = worker.wait(*receive_, patience.left());
      if (end.status == Status::pending) return std::nullopt;
      receive_.reset();
      if (end.status != Status::ok) {
        throw std::runtime_error("cannot get the ranks' addresses from gaspi_run: " +
                                 worker.info(endpoint_)->error.message);
      }
      addresses_.emplace_back(buffer_.data(), buffer_.data() + end.message.length);
    }
    // From here on, the job needs nothing of the launcher.
    (void)worker.wait(worker.close(endpoint_, {.force = true}));
    return std::move(addresses_);
  }

 private:
  Endpoint endpoint_ = Endpoint::none;
  Address own_;
  Address buffer_ = Address(most_address_bytes);
  std::optional<Request> receive_;
  std::vector<Address> addresses_;
};

}  // namespace

std::unique_ptr<Launcher> make_run_launcher() { return std::make_unique<RunLauncher>(); }

}  // namespace keel::gaspi
