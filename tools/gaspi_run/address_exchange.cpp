// The launcher's side of the exchange. An agent sends an empty address for a rank that has exited.
#include "gaspi_run/address_exchange.hpp"

#include "gaspi/run_protocol.hpp"

namespace keel::run {

AddressExchange::AddressExchange(Worker& worker, std::size_t rank_count)
    : worker_(worker), buffer_(gaspi::max_address_bytes), addresses_(rank_count) {
  receive_next();
}

void AddressExchange::receive_next() {
  (void)worker_.on_complete(worker_.receive({.mask = 0}, buffer_), [this](const Completion& end) {
    if (end.status == Status::aborted) return;
    if (end.status == Status::ok) {
      note(end.message.tag, {buffer_.data(), buffer_.data() + end.message.length},
           end.message.source);
    }
    receive_next();
  });
}

void AddressExchange::note(Tag rank, Address address, Endpoint source) {
  if (rank >= addresses_.size() || addresses_[rank]) {
    // A second program that a rank's script runs gets an error, and does not wait for good.
    if (!address.empty())
      (void)worker_.on_complete(worker_.close(source), [](const Completion&) {});
    return;
  }
  if (!address.empty()) waiting_.push_back(source);
  addresses_[rank] = std::move(address);
  if (++known_count_ < addresses_.size()) return;
  for (const Endpoint endpoint : waiting_) {
    for (Tag owner = 0; owner < addresses_.size(); ++owner) {
      (void)worker_.on_complete(worker_.send(endpoint, owner, *addresses_[owner]),
                                [](const Completion&) {});
    }
  }
}

}  // namespace keel::run
