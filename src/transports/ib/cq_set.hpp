// A worker's CQs, and the completions that have been polled but not yet handled.
//
// A CQ that overruns is lost for good, and not every NIC can resize one. So each lane reserves an
// entry for each of its outstanding WRs. If no CQ has that room, a larger one is added.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "transports/ib/nic.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::ib {

class CqSet : NonMovable {
 public:
  explicit CqSet(const Nic& nic) : nic_(nic) {}

  [[nodiscard]] std::optional<Error> open();
  /// The completion channel. After `arm`, it becomes readable when a completion arrives.
  [[nodiscard]] int descriptor() const noexcept { return channel_->fd; }

  Result<ibv_cq*> reserve(int entries);
  void release(const ibv_cq* cq, int entries) noexcept;

  /// Polls a batch from each CQ into `waiting`, from which it may drop the entries that have been
  /// zeroed. True if a CQ may hold more.
  bool collect();
  void collect_all() {
    while (collect()) continue;
  }
  [[nodiscard]] std::span<ibv_wc> waiting() noexcept {
    return std::span(collected_).subspan(first_, end_ - first_);
  }
  [[nodiscard]] bool empty() const noexcept { return first_ == end_; }
  ibv_wc take() noexcept { return collected_[first_++]; }

  void arm();
  /// Reads and acknowledges the events of the completion channel.
  void read_cq_events();
  /// Whether polling or arming a CQ has failed.
  [[nodiscard]] bool is_broken() const noexcept { return is_broken_; }

 private:
  struct Cq {
    Owned<ibv_cq> handle;
    int capacity = 0;
    int reserved = 0;
    bool is_armed = false;
  };

  [[nodiscard]] bool make_room() noexcept;

  const Nic& nic_;
  Owned<ibv_comp_channel> channel_;
  std::vector<Cq> cqs_;
  std::vector<ibv_wc> collected_;  // has the capacity for all that is reserved
  std::size_t reserved_ = 0;
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  bool is_broken_ = false;
};

}  // namespace keel::detail::ib
