// Owns a worker's requests, and reports each one's outcome exactly once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/error.hpp"
#include "base/id_map.hpp"
#include "core/progress/request.hpp"
#include "core/progress/trim.hpp"

namespace keel::detail {

class Requests {
 public:
  Requests(WorkerImpl& worker, const TimerQueue& clock, std::uint32_t salt)
      : worker_(worker), clock_(clock), map_(salt) {}

  /// Null if there are 2^24 already, or there is no memory.
  [[nodiscard]] RequestImpl* create(RequestImpl::Kind kind) noexcept {
    RequestImpl* operation = reuse(kind);
    return operation != nullptr ? operation : create_new(kind);
  }
  /// The same, and also null if `prepare(operation)` runs out of memory.
  template <class Prepare>
  [[nodiscard]] RequestImpl* create(RequestImpl::Kind kind, Prepare prepare) {
    RequestImpl* operation = create(kind);
    if (operation == nullptr || try_allocating([&] { prepare(*operation); })) return operation;
    settle(*operation, Status::limit_reached, Status::limit_reached);
    park(*operation);
    return nullptr;
  }
  /// Null if there is none that has been used before.
  [[nodiscard]] RequestImpl* reuse(RequestImpl::Kind kind) noexcept {
    RequestImpl* operation = map_.revive();
    if (operation == nullptr) return nullptr;
    operation->reuse(kind);
    operation->posted_at = clock_.recent_time();
    return operation;
  }
  [[nodiscard]] RequestImpl* find(std::uint64_t id) const noexcept {
    return map_.find(RequestId{id});
  }
  [[nodiscard]] TimePoint recent_time() const noexcept { return clock_.recent_time(); }
  [[nodiscard]] std::size_t size() const noexcept { return map_.size(); }
  /// As `IdMap::trim`.
  std::size_t trim() noexcept { return map_.trim(); }
  template <class Visit>
  void for_each(Visit visit) {
    map_.for_each(visit);
  }

  /// From here on nothing touches the operation's buffer.
  void finish(RequestImpl& operation, Status status, Status cause) noexcept {
    settle(operation, status, cause);
    operation.kind = RequestImpl::Kind::finished;
    if (operation.handler) make_ready(operation);
  }
  void finish(RequestImpl& operation, Status status) noexcept { finish(operation, status, status); }
  /// The short way for a receive that was posted, and has been filled.
  void finish_posted(RequestImpl& receive) noexcept {
    unlist<Owned>(receive);
    receive.data.release();
    receive.deadline.stop();
    receive.endpoint = nullptr;
    receive.result.status = receive.result.cause = Status::ok;
    receive.kind = RequestImpl::Kind::finished;
    if (receive.handler) make_ready(receive);
  }
  /// Finishes only after the handlers that are due already have run.
  void finish_in_turn(RequestImpl& operation, Status status) noexcept;

  [[nodiscard]] Completion test(Request request) noexcept {
    if (!request.pending()) return {request.status()};
    RequestImpl* operation = find(request.id());
    if (operation == nullptr || operation->handler) [[unlikely]]
      return {Status::invalid_argument};
    if (operation->kind != RequestImpl::Kind::finished) return {};
    return take_result(*operation);
  }
  Status on_complete(Request request, CompletionHandler&& handler);

  [[nodiscard]] bool has_ready() const noexcept { return ready_count_ != 0; }
  /// Runs the handlers that are due now, but not those that they make due. Returns how many.
  std::size_t run_ready();

 private:
  // Field by field: wider loads would stall on the stores that have just set them.
  Completion take_result(RequestImpl& operation) noexcept {
    const Envelope& message = operation.result.message;
    Completion result{operation.result.status,
                      operation.result.cause,
                      {message.source, message.peer, message.tag, message.length}};
    if (message.immediate) result.message.immediate = *message.immediate;
    park(operation);
    return result;
  }
  RequestImpl* create_new(RequestImpl::Kind kind) noexcept;
  void park(RequestImpl& operation) noexcept {
    map_.park(operation);
    if (map_.has_become_sparse()) [[unlikely]]
      trim_soon(worker_);
  }
  static void settle(RequestImpl& operation, Status status, Status cause) noexcept {
    unlist<Queued>(operation);
    unlist<Owned>(operation);
    operation.header.reset();
    operation.data.release();
    operation.deadline.stop();
    operation.endpoint = nullptr;
    operation.result.status = status;
    operation.result.cause = cause;
  }
  void make_ready(RequestImpl& operation) noexcept {
    ready_.push_back(operation);
    ++ready_count_;
  }

  WorkerImpl& worker_;
  const TimerQueue& clock_;
  IdMap<RequestImpl, RequestId> map_;
  List<RequestImpl, Queued> ready_;
  std::size_t ready_count_ = 0;
};

}  // namespace keel::detail
