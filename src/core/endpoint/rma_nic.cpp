// Chooses what the device may do, and follows it to its end.
#include "core/endpoint/rma_nic.hpp"

#include "core/endpoint/channel.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rma_initiator.hpp"

namespace keel::detail {
namespace {

// More wait in the queue, where they can still be cancelled.
constexpr std::size_t most_transfers = 128;
constexpr std::uint64_t confirmation = 1;  // no request has so low an ID

bool has_signal(const WorkRequest& order) {
  return (order.command.flags & RmaCommand::has_signal) != 0;
}

bool is_plain_write(const WorkRequest& order) {
  return order.command.type == PacketType::put && !has_signal(order);
}

// Every other path ends in the processor's atomics, so the device's must be atomic with those.
bool is_device_atomic(const Lane& lane, const WorkRequest& order) {
  const Atomic atomic = order.command.atomic();
  const bool exists = atomic.op == AtomicOp::compare_swap ||
                      (atomic.op == AtomicOp::add && atomic.type != AtomicType::float64);
  return exists && width_bytes(atomic.type) == 8 && lane.capabilities().has_atomics &&
         (order.key.device.flags & Rkey::has_atomics) != 0;
}

// A put with a stale signal must write nothing. Only a read can show that beforehand.
bool needs_guard(const WorkRequest& order) {
  return has_signal(order) && (order.signal_key.region_id != order.key.region_id ||
                               order.signal_key.nonce != order.key.nonce);
}

Transfer transfer_of(RequestImpl& operation) {
  const WorkRequest& order = order_of(operation);
  const RmaCommand& command = order.command;
  Transfer::Kind kind =
      command.type == PacketType::put ? Transfer::Kind::write : Transfer::Kind::read;
  if (command.type == PacketType::atomic) {
    kind = command.atomic_op == AtomicOp::add ? Transfer::Kind::fetch_add
                                              : Transfer::Kind::compare_swap;
  }
  return {.kind = kind,
          .id = operation.number(),
          .remote = order.key.device,
          .offset = command.offset,
          .guard = needs_guard(order) ? order.signal_key.device : Rkey(),
          .is_confirmed = has_signal(order),
          .operand = command.value,
          .expected = command.expected};
}

void end_transfer(RmaInitiator& initiator, RequestImpl& operation, Status status) {
  if (!is_plain_write(order_of(operation))) --initiator.device.unordered_count;
  --initiator.device.transfer_count;
  operation.result.cause = status;
  fire_rma(operation, RmaRequest::Event::answered);
}

}  // namespace

bool try_write_at_once(RmaInitiator& initiator, const KeyFields& key, std::uint64_t offset,
                       ConstBytes data) {
  Lane* lane = initiator.device.lane;
  if (data.empty() || !lane->reaches(key.device) || !lane->try_write(key.device, offset, data)) {
    return false;
  }
  return initiator.device.has_unconfirmed = true;
}

bool may_go_by_device(const RmaInitiator& initiator, RequestImpl& operation) {
  const Lane* lane = initiator.device.lane;
  const WorkRequest& order = order_of(operation);
  if (lane == nullptr || !lane->reaches(order.key.device)) return false;
  if (order.command.type == PacketType::atomic) return is_device_atomic(*lane, order);
  if (!has_signal(order)) return order.command.value > 0;
  // The signal is a packet, and a small put might as well be in it.
  const Rights rights = order.signal_key.rights;
  return order.command.value > initiator.endpoint.eager_limit_bytes &&
         (!needs_guard(order) ||
          (lane->reaches(order.signal_key.device) && (rights | Rights::read) == rights));
}

bool try_start_transfer(RmaInitiator& initiator, RequestImpl& operation) {
  DeviceAccess& device = initiator.device;
  WorkRequest& order = order_of(operation);
  if (is_plain_write(order) && operation.data.is_contiguous() &&
      try_write_at_once(initiator, order.key, order.command.offset, operation.data.front())) {
    operation.result.cause = Status::ok;
    fire_rma(operation, RmaRequest::Event::performed);
    return true;
  }
  if (device.transfer_count >= most_transfers) return false;
  device.lane->start(transfer_of(operation), operation.data);
  ++device.transfer_count;
  if (!is_plain_write(order)) ++device.unordered_count;
  if (is_plain_write(order)) device.has_unconfirmed = true;
  order.is_on_device = true;
  fire_rma(operation, RmaRequest::Event::asked);
  return true;
}

void confirm_writes(RmaInitiator& initiator) {
  DeviceAccess& device = initiator.device;
  if (!device.has_unconfirmed) return;
  device.lane->start({.kind = Transfer::Kind::confirm, .id = confirmation}, {});
  device.has_unconfirmed = false;
  ++device.transfer_count;
}

void on_rma_transfer(RmaInitiator& initiator, RequestImpl* operation, std::uint64_t id,
                     bool is_done) {
  EndpointImpl& endpoint = initiator.endpoint;
  const Status status = is_done ? Status::ok : Status::invalid_key;
  if (operation == nullptr) {
    note_outcome(initiator, status);
    if (id == confirmation) --initiator.device.transfer_count;
  } else if (is_done && has_signal(order_of(*operation))) {
    unlist<Queued>(*operation);
    initiator.device.signals.push_back(*operation);
    send_signals(initiator);
  } else {
    end_transfer(initiator, *operation, status);
  }
  if (!initiator.queue.empty()) endpoint.worker.schedule(endpoint);
  note_transfer_ended(endpoint);
}

// The signal goes as a put of no bytes, so that the target applies it and wakes.
void send_signals(RmaInitiator& initiator) {
  EndpointImpl& endpoint = initiator.endpoint;
  List<RequestImpl, Queued>& signals = initiator.device.signals;
  while (!signals.empty() && !endpoint.blocked && initiator.streaming == nullptr) {
    const WorkRequest& order = order_of(signals.front());
    RmaCommand command = order.command;
    command.value = 0;
    const ConstBytes signal = bytes_of(order.signal);
    if (!try_send(endpoint, bytes_of(command), {&signal, 1}, sizeof command + signal.size())) {
      return;
    }
    initiator.has_unconfirmed = true;
    end_transfer(initiator, signals.front(), Status::ok);
  }
}

}  // namespace keel::detail
