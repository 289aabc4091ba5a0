// Gathers the ranks' addresses, and gives all of them to each.
#pragma once

#include <optional>
#include <vector>

#include "keel/worker.hpp"
#include "util/non_movable.hpp"

namespace keel::run {

class AddressExchange : NonMovable {
 public:
  AddressExchange(Worker& worker, std::size_t rank_count);
  /// Destroys the worker, whose requests point into this.
  ~AddressExchange() { worker_ = Worker(); }

  /// If the rank has not sent its address, the others go on without it.
  void note_ended(unsigned rank) { note(rank, {}, Endpoint::none); }

 private:
  void receive_next();
  void note(Tag rank, Address address, Endpoint source);

  Worker& worker_;
  Address buffer_;
  std::vector<std::optional<Address>> addresses_;
  std::vector<Endpoint> waiting_;
  std::size_t known_count_ = 0;
};

}  // namespace keel::run
