// The lock that keeps a context's regions from being deregistered while a worker touches them, and
// the loans by which the worker can come back to their bytes later.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/list.hpp"
#include "keel/buffers.hpp"
#include "util/allocation.hpp"
#include "util/non_movable.hpp"
#include "util/recursive_lock.hpp"

namespace keel::detail {

/// One worker's lock. Everything else here needs that lock.
class MemoryMutex : public RecursiveLock, NonMovable {
 public:
  /// Bytes of a region. If the region goes first, they become a copy.
  class Loan : public ListHook<Loan>, NonMovable {
   public:
    Loan(MemoryMutex& lender, ConstBytes bytes) noexcept : bytes_(bytes) {
      lender.loans_.push_back(*this);
    }

    /// Empty if there was no memory for the copy.
    [[nodiscard]] ConstBytes bytes() const noexcept { return bytes_; }

   private:
    friend class MemoryMutex;

    ConstBytes bytes_;
    std::vector<std::byte> copy_;
  };

  /// The region with that memory is about to go. Any thread may call this.
  void recall_loans(ConstBytes memory) noexcept {
    for (Loan& loan : loans_) {
      if (!overlap(loan.bytes_, memory)) continue;
      has_lost_a_loan_ |=
          !try_allocating([&] { loan.copy_.assign(loan.bytes_.begin(), loan.bytes_.end()); });
      loan.bytes_ = loan.copy_;
    }
  }
  /// Unless this is true, no loan is empty.
  [[nodiscard]] bool has_lost_a_loan() const noexcept { return has_lost_a_loan_; }

  [[nodiscard]] static bool overlap(ConstBytes one, ConstBytes other) noexcept {
    return std::less()(one.data(), other.data() + other.size()) &&
           std::less()(other.data(), one.data() + one.size());
  }

 private:
  List<Loan> loans_;
  bool has_lost_a_loan_ = false;
};

/// It is empty for any other memory. It is held only for one copy or one system call that does not
/// block, and never while the program's own code runs.
using MemoryLock = std::unique_lock<MemoryMutex>;

}  // namespace keel::detail
