// The steps of one transfer.
#include "transports/ib/work.hpp"

#include <algorithm>

namespace keel::detail::ib {
namespace {

ibv_wr_opcode opcode_of(Transfer::Kind kind) {
  if (kind == Transfer::Kind::write) return IBV_WR_RDMA_WRITE;
  if (kind == Transfer::Kind::fetch_add) return IBV_WR_ATOMIC_FETCH_AND_ADD;
  return kind == Transfer::Kind::compare_swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_RDMA_READ;
}

bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

// A read whose bytes nobody wants.
void glance(Work& work, const Interface& iface, const Rkey& remote, std::uint32_t size_bytes) {
  work.remote = remote;
  work.pieces[work.piece_count++] = iface.bin(size_bytes);
}

}  // namespace

void Work::describe(ibv_send_wr& request) noexcept {
  request = {};
  request.opcode = opcode;
  request.sg_list = pieces.data();
  request.num_sge = std::max(piece_count, 1);
  if (piece_count == 0) {
    pieces[0] = Slot{inline_data.data(), 0}.first(size_bytes);
    request.send_flags = IBV_SEND_INLINE;
  }
  if (!is_atomic(opcode)) {
    request.wr.rdma = {remote.address + offset, remote.key};
  } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {remote.address + offset, job->transfer.operand, 0, remote.key};
  } else {
    request.wr.atomic = {remote.address + offset, job->transfer.expected, job->transfer.operand,
                         remote.key};
  }
}

Job::Job(const Transfer& its_transfer, const Cursor& local, const Rkey& page,
         std::uint32_t page_read_bytes)
    : transfer(its_transfer),
      uncut_(local),
      unlanded_(its_transfer.kind == Transfer::Kind::write ? Cursor() : local),
      offset_(its_transfer.offset),
      page_(page),
      page_read_bytes_(page_read_bytes),
      needs_guard_(its_transfer.guard),
      needs_data_(its_transfer.kind != Transfer::Kind::confirm),
      needs_confirmation_(!needs_data_ || its_transfer.is_confirmed),
      may_find_(local.remaining() > copied_bytes),
      may_pin_(may_find_) {}

bool Job::cut(Work& work, Interface& iface, Member& lane, const WorkLimits& limits) {
  work.job = this;
  if (std::exchange(needs_guard_, false)) {
    glance(work, iface, transfer.guard, 1);
  } else if (needs_data_) {
    if (!cut_data(work, iface, lane, limits)) return false;
    needs_data_ = uncut_.remaining() > 0;
  } else {
    // The answer to a write shows only that the device has it. A read follows it into memory.
    glance(work, iface, page_, page_read_bytes_);
    needs_confirmation_ = false;
  }
  work.is_last = !needs_data_ && !needs_confirmation_;
  return true;
}

bool Job::cut_data(Work& work, Interface& iface, Member& lane, const WorkLimits& limits) {
  work.opcode = opcode_of(transfer.kind);
  work.remote = transfer.remote;
  work.offset = offset_;
  if (may_find_) cut_in_place(work, iface.registry, limits);
  if (work.piece_count == 0) {
    work.slot = iface.take_slot(lane);
    if (work.slot == nullptr) return false;
    work.size_bytes = is_atomic(work.opcode)
                          ? sizeof(std::uint64_t)
                          : std::min({uncut_.remaining(), slot_bytes, limits.bytes});
    work.pieces[work.piece_count++] = work.slot->first(work.size_bytes);
    if (work.opcode == IBV_WR_RDMA_WRITE) {
      std::byte* to = work.slot->data;
      uncut_.peek(work.size_bytes, [&](ConstBytes piece) {
        to = std::copy(piece.begin(), piece.end(), to);
        return true;
      });
    }
    uncut_.advance(work.size_bytes);
  }
  offset_ += work.size_bytes;
  return true;
}

void Job::cut_in_place(Work& work, Registry& registry, const WorkLimits& limits) {
  while (uncut_.remaining() > 0 && work.size_bytes < limits.bytes &&
         work.piece_count < static_cast<int>(limits.pieces)) {
    const ConstBytes piece = uncut_.front();
    const ibv_mr* registration = registration_for(piece, registry);
    if (registration == nullptr) return;
    const std::size_t size_bytes = std::min(piece.size(), limits.bytes - work.size_bytes);
    work.pieces[work.piece_count++] = {address_of(piece), static_cast<std::uint32_t>(size_bytes),
                                       registration->lkey};
    work.size_bytes += size_bytes;
    uncut_.advance(size_bytes);
  }
}

const ibv_mr* Job::registration_for(ConstBytes piece, Registry& registry) {
  if (!pins_.empty() && covers(memory_of(*pins_.back()), piece)) return pins_.back().get();
  Pin pin = registry.find(piece);
  if (!pin && may_pin_ && registry.is_worth_pinning(piece)) {
    pin = registry.pin(piece, transfer.kind == Transfer::Kind::read ? IBV_ACCESS_LOCAL_WRITE : 0);
    may_pin_ = pin != nullptr;
  }
  return pin && try_allocating([&] { pins_.push_back(pin); }) ? pin.get() : nullptr;
}

void Job::land(const Work& work, Counters& counters) {
  if (work.opcode == IBV_WR_RDMA_WRITE) {
    counters.ib_bytes_written += work.size_bytes;
    return;
  }
  if (is_atomic(work.opcode)) {
    ++counters.ib_atomics;
  } else {
    counters.ib_bytes_read += work.size_bytes;
  }
  if (work.slot == nullptr) return unlanded_.advance(work.size_bytes);
  unlanded_.write({work.slot->data, work.size_bytes});
}

}  // namespace keel::detail::ib
