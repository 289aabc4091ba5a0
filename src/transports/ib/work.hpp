// Cuts a transfer into requests that the device can take: straight from the caller's memory where
// that is registered or worth registering, and else through slots.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "mem/cursor.hpp"
#include "transports/ib/queue_pair.hpp"
#include "transports/lane.hpp"

namespace keel::detail::ib {

struct Job;

/// One request, with all that it takes to post it a second time.
struct Work {
  static constexpr std::uint32_t most_pieces = 8;

  Work() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero the arrays
  /// Points into this object.
  void describe(ibv_send_wr& request) noexcept;

  Job* job = nullptr;  // null for a write that has been copied
  bool is_last = false;
  ibv_wr_opcode opcode = IBV_WR_RDMA_READ;
  Rkey remote;
  std::uint64_t offset = 0;
  std::size_t size_bytes = 0;  // of the caller's data
  Slot* slot = nullptr;
  int piece_count = 0;  // zero if the data is inline
  std::array<ibv_sge, most_pieces> pieces;
  std::array<std::byte, most_inline_bytes> inline_data;
};

struct WorkLimits {
  std::size_t bytes;
  std::uint32_t pieces;
};

struct Job {
  /// A confirmation reads `page_read_bytes` of the peer's `page`.
  Job(const Transfer& its_transfer, const Cursor& local, const Rkey& page = {},
      std::uint32_t page_read_bytes = 1);

  /// Fills `work` with the next part. False if that must wait for a slot.
  [[nodiscard]] bool cut(Work& work, Interface& iface, Member& lane, const WorkLimits& limits);
  /// Hands the caller what `work` has fetched.
  void land(const Work& work, Counters& counters);

  Transfer transfer;
  bool is_denied = false;

 private:
  [[nodiscard]] bool cut_data(Work& work, Interface& iface, Member& lane, const WorkLimits& limits);
  [[nodiscard]] const ibv_mr* registration_for(ConstBytes piece, Registry& registry);
  void cut_in_place(Work& work, Registry& registry, const WorkLimits& limits);

  Cursor uncut_;
  Cursor unlanded_;
  std::uint64_t offset_;
  Rkey page_;
  std::uint32_t page_read_bytes_;
  bool needs_guard_;
  bool needs_data_;
  bool needs_confirmation_;
  bool may_find_;  // registrations to reuse
  bool may_pin_;
  std::vector<Pin> pins_;
};

}  // namespace keel::detail::ib
