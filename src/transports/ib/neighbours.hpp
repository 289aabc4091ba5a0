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
#include "base/non_movable.hpp"
#include "transports/ib/qp_address.hpp"

namespace keel::detail::ib {

class Resolution;

/// One lane's interest in a resolution. Destroying it does not wait for the network.
class NeighbourLookup : NonMovable, public ListHook<NeighbourLookup> {
 public:
  explicit NeighbourLookup(std::shared_ptr<Resolution> resolution) noexcept;
  ~NeighbourLookup();

  /// Nothing while it is under way; then zero, or the `errno` of its failure.
  [[nodiscard]] std::optional<int> outcome() const;
  /// Has the thread call `call` on success, before there is an outcome. It must not throw. False,
  /// with no effect, if there is an outcome already.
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

  /// Starts resolving the path's far end, and waits as long as a peer that is there usually takes.
  Result<std::unique_ptr<NeighbourLookup>> look_up(const Path& path);

 private:
  ibv_pd& domain_;
  std::list<std::shared_ptr<Resolution>> resolutions_;
};

}  // namespace keel::detail::ib
