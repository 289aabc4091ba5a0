// Maps and registers the blocks from which slots are cut.
#include "transports/ib/slots.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "transports/ib/wire.hpp"

namespace keel::detail::ib {

Result<std::unique_ptr<PinnedPages>> PinnedPages::create(ibv_pd& domain, std::size_t size_bytes,
                                                         unsigned access) {
  std::unique_ptr<PinnedPages> pages(new PinnedPages);
  void* start =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return system_error("cannot map buffers for an RDMA device", errno);
  pages->bytes_ = {static_cast<std::byte*>(start), size_bytes};
  madvise(start, size_bytes, MADV_DONTFORK);
  pages->registration_.reset(ibv_reg_mr_iova2(&domain, start, size_bytes,
                                              reinterpret_cast<std::uintptr_t>(start), access));
  if (!pages->registration_) return verbs_error("cannot pin buffers for an RDMA device", errno);
  return pages;
}

PinnedPages::~PinnedPages() {
  registration_.reset();
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

std::optional<Error> SlotPool::grow() noexcept {
  return or_out_of_memory([this] { return add_block(); });
}

std::optional<Error> SlotPool::add_block() {
  auto pages = PinnedPages::create(domain_, slots_per_block * slot_bytes, IBV_ACCESS_LOCAL_WRITE);
  if (!pages) return pages.error();
  const std::size_t total = (blocks_.size() + 1) * slots_per_block;
  if (total > free_.capacity()) free_.reserve(2 * total);
  Block& block = *blocks_.emplace_back(std::make_unique<Block>());
  block.pages = std::move(pages).value();
  std::byte* next = block.pages->bytes().data();
  for (Slot& slot : block.slots) {
    slot = {std::exchange(next, next + slot_bytes), block.pages->registration().lkey};
    free_.push_back(&slot);
  }
  return std::nullopt;
}

}  // namespace keel::detail::ib
