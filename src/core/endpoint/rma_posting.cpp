// The three ways of an operation: directly, straight to the lane, or through the queue.
#include "core/endpoint/rma_posting.hpp"

#include "base/error.hpp"
#include "core/endpoint/rma_initiator.hpp"
#include "core/endpoint/rma_mapped.hpp"
#include "core/endpoint/rma_nic.hpp"
#include "core/progress/cancel.hpp"
#include "mem/store_guard.hpp"

namespace keel::detail {
namespace {

RmaCommand command_for(PacketType type, const KeyFields& key, std::uint64_t offset,
                       std::uint64_t value) {
  return {.type = type,
          .region_id = key.region_id,
          .nonce = key.nonce,
          .offset = offset,
          .value = value};
}

RmaCommand command_for(const KeyFields& key, std::uint64_t offset, const Atomic& atomic) {
  RmaCommand command = command_for(PacketType::atomic, key, offset, atomic.operand);
  command.atomic_op = atomic.op;
  command.atomic_type = atomic.type;
  command.expected = atomic.expected;
  return command;
}

// Whether no fence stands between an operation that is posted now and its target.
bool is_unfenced(const RmaInitiator& initiator) {
  return initiator.endpoint.state == Link::State::open && !initiator.other_paths_come_first &&
         initiator.fences_passed == initiator.fences_posted;
}

// A request that ends in its call has no room for a cause, so this one is kept until it is tested.
[[gnu::noinline]] Request conclude_unknown(RmaInitiator& initiator) {
  Requests& requests = initiator.endpoint.worker.requests;
  RequestImpl* operation = requests.create(RequestImpl::Kind::rma);
  if (operation == nullptr) return Request(Status::outcome_unknown);
  requests.finish(*operation, Status::outcome_unknown, cause_of_unknown(initiator));
  return operation->handle();
}

Request conclude(RmaInitiator& initiator, Status status) {
  note_outcome(initiator, status);
  return status == Status::outcome_unknown ? conclude_unknown(initiator) : Request(status);
}

bool is_peers_key(const EndpointImpl& endpoint, const KeyFields& key) {
  return std::memcmp(&key.incarnation, &endpoint.peer_incarnation, sizeof(Token)) == 0;
}

// Before the endpoint is open, it is left to the target to refuse another worker's key.
Status check_owner(const EndpointImpl& endpoint, const KeyFields& key, RmaStatus rma_status) {
  if (rma_status != RmaStatus::done) return status_of(rma_status);
  const bool is_foreign = endpoint.state == Link::State::open && !is_peers_key(endpoint, key);
  return is_foreign ? Status::invalid_key : Status::ok;
}

// The end of `try_put_short`, for a put that is not one word, and so can be cut short.
[[gnu::noinline]] bool try_put_fast_copy(RmaInitiator& initiator, const KeyFields& key,
                                         std::byte* to, ConstBytes bytes, Request& failure) {
  const LiveWord live = initiator.window.live_word(key);
  const StoreGuard guard(initiator.stores, live, live);
  if (!guard.is_open() || !live.is_live()) return false;
  if (guard.copy(to, bytes)) [[likely]] {
    (void)initiator.endpoint.lane->is_peer_there();  // as in `put_directly`
  } else {
    failure = conclude(initiator, end_revoked_put(initiator, key, key));
  }
  return true;
}

template <class Byte>
[[gnu::noinline]] Request enqueue(RmaInitiator& initiator, const WorkRequest& order,
                                  const Buffers<Byte>& buffer, std::size_t size_bytes,
                                  const Deadline& deadline) {
  EndpointImpl& endpoint = initiator.endpoint;
  if (!Link::takes_sends(endpoint.state)) return conclude(initiator, endpoint.refusal());
  RequestImpl* operation = create_rma_operation(initiator, order);
  if (operation == nullptr) return conclude(initiator, Status::limit_reached);
  if (!try_allocating([&] { operation->data.assign(buffer, size_bytes); })) {
    operation->data.assign({});
    endpoint.worker.requests.finish(*operation, Status::limit_reached);
    return conclude(initiator, endpoint.worker.requests.test(operation->handle()).status);
  }
  // With others before it, the queue is being served already.
  if (&initiator.queue.front() == operation) issue_queued(initiator);
  if (operation->kind == RequestImpl::Kind::finished &&
      operation->result.cause == operation->result.status) {
    return Request(endpoint.worker.requests.test(operation->handle()).status);
  }
  start_deadline(*operation, deadline);
  return operation->handle();
}

}  // namespace

bool try_put_short(EndpointImpl* endpoint, const KeyFields& key, std::uint64_t offset,
                   const ConstBuffers& data, Request& failure) {
  if (endpoint == nullptr || !endpoint->initiator || !is_one_piece(data)) return false;
  RmaInitiator& initiator = *endpoint->initiator;
  const ConstBytes bytes = data.pieces().front();
  // Stores are ready only for a connected peer on this host.
  if (!initiator.stores.is_ready() || !initiator.is_linked() || !is_unfenced(initiator) ||
      key.check(offset, bytes.size(), Rights::write) != RmaStatus::done ||
      !is_peers_key(*endpoint, key)) {
    return false;
  }
  std::byte* region = initiator.window.locate_recent(key);
  if (region == nullptr) return false;
  if (bytes.size() != 8) return try_put_fast_copy(initiator, key, region + offset, bytes, failure);
  const LiveWord live = initiator.window.live_word(key);
  if (!StoreGuard(initiator.stores, live, live).copy(region + offset, bytes)) [[unlikely]] {
    initiator.window.clean_up_after(key);
    return false;
  }
  (void)endpoint->lane->is_peer_there();  // as in `put_directly`
  return true;
}

[[gnu::flatten, gnu::noinline]] Request post_put(EndpointImpl& endpoint, const KeyFields& key,
                                                 std::uint64_t offset, const ConstBuffers& data,
                                                 const PutOptions& options) {
  RmaInitiator& initiator = use_initiator(endpoint);
  const auto size_bytes = checked_size(data);
  if (!size_bytes) return conclude(initiator, Status::invalid_argument);
  Status status = check_owner(endpoint, key, key.check(offset, *size_bytes, Rights::write));

  static constexpr Signal no_signal{.wake = false};
  const Signal& signal = options.signal ? *options.signal : no_signal;
  const KeyFields* signal_key = nullptr;
  if (options.signal && status == Status::ok) {
    signal_key = signal.key == nullptr ? &key : &KeyAccess::fields(*signal.key);
    status = check_owner(endpoint, *signal_key,
                         signal_key->check(signal.offset, signal.update, Rights::write));
  }
  if (status != Status::ok) return conclude(initiator, status);

  if (is_unfenced(initiator)) {
    if (const auto outcome = put_directly(initiator, key, offset, data.pieces(), signal_key,
                                          signal.offset, signal.update)) {
      if (signal.wake && *outcome == Status::ok) wake_target(endpoint);
      return conclude(initiator, *outcome);
    }
    if (initiator.device.lane != nullptr && signal_key == nullptr && !data.is_list() &&
        initiator.queue.empty() &&
        try_write_at_once(initiator, key, offset, data.pieces().front())) {
      return Request(Status::ok);
    }
  }
  RmaCommand command = command_for(PacketType::put, key, offset, *size_bytes);
  if (signal_key == nullptr)
    return enqueue(initiator, {command, {}, key, {}}, data, *size_bytes, options.deadline);
  command.flags = RmaCommand::has_signal;
  return enqueue(initiator,
                 {command, command_for(*signal_key, signal.offset, signal.update), key, *signal_key,
                  signal.wake},
                 data, *size_bytes, options.deadline);
}

[[gnu::flatten]] Request post_get(EndpointImpl& endpoint, const KeyFields& key,
                                  std::uint64_t offset, const MutableBuffers& buffer,
                                  const Deadline& deadline) {
  RmaInitiator& initiator = use_initiator(endpoint);
  const auto size_bytes = checked_size(buffer);
  if (!size_bytes) return conclude(initiator, Status::invalid_argument);
  const Status status = check_owner(endpoint, key, key.check(offset, *size_bytes, Rights::read));
  if (status != Status::ok) return conclude(initiator, status);
  if (is_unfenced(initiator)) {
    if (const auto outcome = get_directly(initiator, key, offset, buffer.pieces())) {
      return conclude(initiator, *outcome);
    }
  }
  return enqueue(initiator, {command_for(PacketType::get, key, offset, *size_bytes), {}, key, {}},
                 buffer, *size_bytes, deadline);
}

[[gnu::flatten]] Request post_atomic(EndpointImpl& endpoint, const KeyFields& key,
                                     std::uint64_t offset, const Atomic& atomic, void* fetched,
                                     const Deadline& deadline) {
  RmaInitiator& initiator = use_initiator(endpoint);
  const Status status = check_owner(endpoint, key, key.check(offset, atomic, Rights::atomic));
  if (status != Status::ok) return conclude(initiator, status);
  if (is_unfenced(initiator)) {
    if (const auto outcome = atomic_directly(initiator, key, offset, atomic, fetched)) {
      return conclude(initiator, *outcome);
    }
  }
  const std::size_t size_bytes = fetched == nullptr ? 0 : width_bytes(atomic.type);
  return enqueue(initiator, {command_for(key, offset, atomic), {}, key, {}},
                 MutableBuffers(fetched, size_bytes), size_bytes, deadline);
}

}  // namespace keel::detail
