// Resolves RoCE peers' Ethernet addresses without blocking the worker.
//
// The kernel runs ARP or neighbour discovery inside the `ibv_modify_qp` that takes a QP to RTR, and
// waits a second for a peer that does not answer. `ibv_create_ah` does the same but involves no QP.
// So a thread calls that first, and the QPs then find the answer in the kernel's cache.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "base/list.hpp"
#include "transports/ib/qp_address.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::ib {

class Resolution;

/// One lane's handle on a `Resolution`, which lanes share. Destroying it does not wait for ARP.
class NeighbourLookup : NonMovable, public ListHook<NeighbourLookup> {
 public:
  explicit NeighbourLookup(std::shared_ptr<Resolution> resolution) noexcept;
  ~NeighbourLookup();

  /// Empty while the lookup runs; then zero, or the `errno` of its failure.
  [[nodiscard]] std::optional<int> outcome() const;
  /// Makes the thread run `call`, which must not throw, on success and before it sets the outcome.
  /// False, with no effect, if the lookup has already ended.
  [[nodiscard]] bool on_success(std::function<void()> call);

 private:
  friend class Resolution;

  std::shared_ptr<Resolution> resolution_;
  std::function<void()> call_;
};

/// It must outlive its lookups. Its destructor waits for the threads, which takes up to a second.
class Neighbours : NonMovable {
 public:
  explicit Neighbours(ibv_pd& domain) : domain_(domain) {}

  /// Starts resolving the peer's address, and waits as long as a live peer usually takes to answer.
  Result<std::unique_ptr<NeighbourLookup>> look_up(const Path& path);

 private:
  ibv_pd& domain_;
  std::list<std::shared_ptr<Resolution>> resolutions_;
};

}  // namespace keel::detail::ib
