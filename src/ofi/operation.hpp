// Operations that outlast the call that posted them, and the reporting of outcomes.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "keel/worker.hpp"
#include "ofi/completion_queue.hpp"
#include "ofi/counter.hpp"
#include "ofi/wire.hpp"

namespace keel::ofi {

/// Among an operation's flags: the inject calls, which have no completion unless they fail.
inline constexpr std::uint64_t silent = std::uint64_t{1} << 63;
inline constexpr std::uint64_t injected = FI_INJECT | silent;
/// The levels at which a send completes only once its peer has confirmed it.
inline constexpr std::uint64_t confirmed_levels = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

/// Whether a transmission is a large read or write, as `Transmitter` defines it.
enum class Bulk : std::uint8_t { none, read, write };

/// Where an endpoint reports one kind of operation.
struct Outlet {
  /// `flags` are the operation's own.
  void succeed(const Entry& entry, std::uint64_t flags) const {
    if (counter) ++counter->successes;
    if (queue && (flags & silent) == 0 && (!is_selective || (flags & FI_COMPLETION) != 0)) {
      queue->push(entry);
    }
  }
  void fail(const Entry& entry, Failure failure) const {
    if (counter) ++counter->failures;
    if (queue) queue->push(entry, std::move(failure));
  }

  Use<CompletionQueue> queue;
  Use<Counter> counter;
  bool is_selective = false;
};

struct Operation {
  /// Null while the operation is free.
  const Outlet* outlet = nullptr;
  void* context = nullptr;
  std::uint64_t flags = 0;
  /// The flags of its completion, such as `FI_TAGGED | FI_SEND`.
  std::uint64_t kind = 0;
  /// What `fi_cancel` may withdraw.
  Request request;
  bool is_cancel_asked = false;
  /// The source that a receive names, or the connection of a transmission.
  Target target;

  /// Of a receive.
  std::size_t capacity_bytes = 0;

  // Of a transmission.
  /// How many requests and answers it waits for.
  int holds = 0;
  Status status = Status::ok;
  /// Empty until the worker has it.
  std::optional<Bulk> bulk;
  /// The bytes of an inject.
  std::vector<std::byte> copy;
  /// Where the data of an answer goes.
  std::vector<MutableBytes> results;
};

/// Operations keep their address, and the memory that they have allocated.
class OperationPool {
 public:
  /// The operation that `take` gives next, to be prepared before it is known to be needed.
  [[nodiscard]] Operation& spare() {
    if (free_.empty()) [[unlikely]]
      add();
    return *free_.back();
  }
  Operation& take(const Outlet& outlet, void* context, std::uint64_t flags, std::uint64_t kind) {
    Operation& operation = spare();
    free_.pop_back();
    operation.outlet = &outlet;
    operation.context = context;
    operation.flags = flags;
    operation.kind = kind;
    operation.request = {};
    operation.is_cancel_asked = false;
    operation.holds = 0;
    operation.status = Status::ok;
    operation.bulk.reset();
    return operation;
  }
  void release(Operation& operation) noexcept {
    operation.outlet = nullptr;
    free_.push_back(&operation);  // `add` has made room
  }

  [[nodiscard]] std::size_t in_use() const noexcept { return all_.size() - free_.size(); }
  /// The first operation in use that `accepts` accepts, or null.
  Operation* find(const std::function<bool(const Operation&)>& accepts);
  void for_each(const std::function<void(Operation&)>& visit);

 private:
  void add();

  std::deque<Operation> all_;
  std::vector<Operation*> free_;
};

}  // namespace keel::ofi
