// Carries out the machine of an RMA request.
#include "core/endpoint/rma_initiator.hpp"

#include "base/error.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rma_flush.hpp"
#include "core/endpoint/rma_mapped.hpp"
#include "core/endpoint/rma_nic.hpp"

namespace keel::detail {
namespace {

using RmaEvent = RmaRequest::Event;
using RmaAction = RmaRequest::Action;

void finish_rma(RequestImpl& operation, Status status) {
  RmaInitiator& initiator = *operation.endpoint->initiator;
  const Status cause = status == Status::outcome_unknown ? cause_of_unknown(initiator) : status;
  if (initiator.streaming == &operation) initiator.streaming = nullptr;
  note_outcome(initiator, status);
  if (order_of(operation).command.type == PacketType::flush) return finish_flush_request(operation);
  operation.worker.requests.finish(operation, status, cause);
}

void count_awaiting(RequestImpl& operation, int change) {
  if (order_of(operation).is_on_device) return;
  RmaInitiator& initiator = *operation.endpoint->initiator;
  initiator.awaiting_count += change;
  if (order_of(operation).command.type == PacketType::get) initiator.gets_awaiting += change;
}

void complete(RequestImpl& operation, RmaEvent event, Status status) {
  operation.result.cause = status;
  fire_rma(operation, event);
}

DirectOutcome perform_directly(RmaInitiator& initiator, RequestImpl& operation) {
  const WorkRequest& order = order_of(operation);
  const RmaCommand& command = order.command;
  if (command.type == PacketType::atomic) {
    return atomic_directly(
        initiator, order.key, command.offset, command.atomic(),
        operation.data.remaining() == 0 ? nullptr : operation.data.front().data());
  }
  if (command.type == PacketType::get) {
    return get_directly(initiator, order.key, command.offset, operation.data.pieces<std::byte>());
  }
  const bool has_signal = (command.flags & RmaCommand::has_signal) != 0;
  const DirectOutcome outcome = put_directly(
      initiator, order.key, command.offset, operation.data.pieces<const std::byte>(),
      has_signal ? &order.signal_key : nullptr, order.signal.offset, order.signal.atomic());
  if (order.wakes && outcome == Status::ok) wake_target(initiator.endpoint);
  return outcome;
}

bool may_go_directly(RmaInitiator& initiator, const WorkRequest& order) {
  const bool is_mapped = order.key.arena.inode != 0;
  const bool has_path = order.command.type == PacketType::get
                            ? is_mapped || initiator.endpoint.lane->can_read()
                            : is_mapped && can_store_directly(initiator);
  return has_path && sees_directly(initiator, order.key);
}

// Posting could not tell while the endpoint was connecting. The target would refuse a packet, but
// direct access would reach any worker of its process.
bool has_foreign_key(const EndpointImpl& endpoint, const WorkRequest& order) {
  const bool has_signal = (order.command.flags & RmaCommand::has_signal) != 0;
  return order.key.incarnation != endpoint.peer_incarnation ||
         (has_signal && order.signal_key.incarnation != endpoint.peer_incarnation);
}

bool try_send_put(RmaInitiator& initiator, RequestImpl& put) {
  EndpointImpl& endpoint = initiator.endpoint;
  const WorkRequest& order = order_of(put);
  RmaCommand command = order.command;
  const bool is_streamed = command.value > endpoint.eager_limit_bytes;
  if (is_streamed) command.flags |= RmaCommand::streamed;
  const std::array<ConstBytes, 2> pieces{
      (command.flags & RmaCommand::has_signal) != 0 ? bytes_of(order.signal) : ConstBytes(),
      is_streamed ? ConstBytes() : put.data.flatten(endpoint.worker.scratch)};
  if (!try_send(endpoint, bytes_of(command), pieces,
                sizeof command + pieces[0].size() + pieces[1].size())) {
    return false;
  }
  initiator.has_unconfirmed = true;
  complete(put, is_streamed ? RmaEvent::announced : RmaEvent::performed, Status::ok);
  return true;
}

bool try_send_command(RmaInitiator& initiator, RequestImpl& operation) {
  RmaCommand& command = order_of(operation).command;
  const bool wants_answer = command.type != PacketType::atomic || operation.data.remaining() > 0;
  if (wants_answer && initiator.awaiting_count >= answer_window) return false;
  command.request_id = wants_answer ? operation.number() : 0;
  if (!try_send(initiator.endpoint, bytes_of(command))) return false;
  initiator.has_unconfirmed = !wants_answer;
  complete(operation, wants_answer ? RmaEvent::asked : RmaEvent::performed, Status::ok);
  return true;
}

// A flush needs a packet only if no answer that is on its way will confirm all before it.
bool try_issue_flush_request(RmaInitiator& initiator, RequestImpl& request) {
  if (!initiator.device.is_settled()) {
    confirm_writes(initiator);
    return false;
  }
  if (initiator.has_unconfirmed)
    return !initiator.endpoint.blocked && try_send_command(initiator, request);
  complete(request, initiator.awaiting.empty() ? RmaEvent::performed : RmaEvent::asked, Status::ok);
  return true;
}

// Puts a flush of our own at the front of the queue.
bool ask_for_confirmation(RmaInitiator& initiator) {
  RequestImpl* request = create_rma_operation(initiator, {{.type = PacketType::flush}, {}, {}, {}});
  if (request == nullptr) {
    end_endpoint(initiator.endpoint,
                 make_error(Status::limit_reached,
                            "the worker has 2^24 requests, or no memory for another"));
    return false;
  }
  initiator.queue.splice(initiator.queue.begin(), initiator.queue,
                         initiator.queue.iterator_to(*request));
  return true;
}

// False if the front of the queue has to wait: for the lane, or for an answer.
bool try_issue_front(RmaInitiator& initiator) {
  RequestImpl& operation = initiator.queue.front();
  const WorkRequest& order = order_of(operation);
  if (order.command.type == PacketType::flush) return try_issue_flush_request(initiator, operation);
  if (has_foreign_key(initiator.endpoint, order)) {
    complete(operation, RmaEvent::performed, Status::invalid_key);
    return true;
  }

  if (std::exchange(initiator.fences_passed, order.fences) != order.fences) {
    initiator.gets_come_first = initiator.other_paths_come_first = true;
  }
  if (initiator.gets_awaiting == 0) initiator.gets_come_first = false;
  if (initiator.is_settled()) initiator.other_paths_come_first = false;
  if (initiator.gets_come_first) return false;

  const bool by_device = may_go_by_device(initiator, operation);
  const bool directly = !by_device && may_go_directly(initiator, order);
  if (initiator.other_paths_come_first) {
    const DeviceAccess& device = initiator.device;
    if (by_device ? device.unordered_count > 0 : !device.is_settled()) {
      confirm_writes(initiator);
      return false;
    }
    if ((by_device || directly) && !initiator.packets_are_settled()) {
      return initiator.has_unconfirmed && ask_for_confirmation(initiator);
    }
  }
  if (by_device) return try_start_transfer(initiator, operation);
  if (directly) {
    if (const DirectOutcome outcome = perform_directly(initiator, operation)) {
      complete(operation, RmaEvent::performed, *outcome);
      return true;
    }
  }
  if (initiator.endpoint.blocked) return false;
  if (order.command.type == PacketType::put) return try_send_put(initiator, operation);
  return try_send_command(initiator, operation);
}

// What is wrong with an answer to `operation`; nothing if it has been taken.
std::string_view take_answer(RequestImpl& operation, const RmaReply& answer, ConstBytes payload) {
  if (status_of(answer.rma_status) == Status::protocol_error ||
      status_of(answer.earlier) == Status::protocol_error) {
    return "an answer with an unknown verdict";
  }
  const PacketType type = order_of(operation).command.type;
  const bool has_bytes = answer.rma_status == RmaStatus::done && type == PacketType::get;
  if (payload.size() != (has_bytes ? operation.data.remaining() : 0))
    return "an answer of the wrong size";
  if (answer.rma_status == RmaStatus::done) {
    operation.data.write(type == PacketType::atomic ? bytes_of(answer.value) : payload);
  }
  return {};
}

}  // namespace

[[gnu::noinline]] RmaInitiator& make_initiator(EndpointImpl& endpoint) {
  endpoint.initiator = std::make_unique<RmaInitiator>(endpoint);
  if (endpoint.lane) attach_lane(*endpoint.initiator, *endpoint.lane);
  return *endpoint.initiator;
}

void attach_lane(RmaInitiator& initiator, Lane& lane) {
  initiator.peer_process = lane.capabilities().peer_process;
  initiator.device.lane = lane.capabilities().has_rdma ? &lane : nullptr;
}

RequestImpl* create_rma_operation(RmaInitiator& initiator, const WorkRequest& order) {
  WorkerImpl& worker = initiator.endpoint.worker;
  RequestImpl* operation = worker.requests.create(RequestImpl::Kind::rma, [&](RequestImpl& made) {
    made.header.allocate(worker.blocks, sizeof order);
  });
  if (operation == nullptr) return nullptr;
  operation->endpoint = &initiator.endpoint;
  auto* kept = new (operation->header.bytes().data()) WorkRequest(order);
  kept->fences = initiator.fences_posted;
  initiator.queue.push_back(*operation);
  return operation;
}

WorkRequest& order_of(RequestImpl& operation) noexcept {
  return *std::launder(reinterpret_cast<WorkRequest*>(operation.header.bytes().data()));
}

void issue_queued(RmaInitiator& initiator) {
  constexpr int operations_per_turn = 1024;
  EndpointImpl& endpoint = initiator.endpoint;
  if (!initiator.device.signals.empty()) send_signals(initiator);
  for (int issued = 0; !initiator.queue.empty(); ++issued) {
    if (!endpoint.lane || initiator.streaming != nullptr) return;
    if (issued == operations_per_turn) return endpoint.worker.schedule(endpoint);
    bool has_issued = false;
    if (!try_allocating([&] { has_issued = try_issue_front(initiator); })) {
      return fail_out_of_memory(endpoint);
    }
    if (!has_issued) return;
  }
}

// The put is complete, so this worker may not be driven again, and the packet cannot wait in a
// queue. Nor need it: a lane that refuses it is full of packets that wake the target just as well.
void wake_target(EndpointImpl& endpoint) {
  const Control packet{.type = PacketType::wake};
  if (!endpoint.accept_packet.empty()) return send_control(endpoint, packet);
  if (endpoint.lane->try_send(bytes_of(packet), {}, sizeof packet)) return;
  full_fence();  // the signal is visible before the lane is found to be full
  (void)endpoint.lane->try_send(bytes_of(packet), {}, sizeof packet);
}

void fire_rma(RequestImpl& operation, RmaEvent event) {
  WorkerImpl& worker = operation.worker;
  EndpointImpl& endpoint = *operation.endpoint;
  RmaInitiator& initiator = *endpoint.initiator;
  const RmaRequest::State before = operation.rma_state;
  const RmaAction action = worker.step<RmaRequest>(operation.rma_state, event, operation.number());
  if (before == RmaRequest::State::awaiting && operation.rma_state != before)
    count_awaiting(operation, -1);
  switch (action) {
    case RmaAction::none:
      return;
    case RmaAction::complete:
      // The queue may have been waiting for it.
      if (before != RmaRequest::State::queued && !initiator.queue.empty())
        worker.schedule(endpoint);
      note_transfer_ended(endpoint);
      return finish_rma(operation, operation.result.cause);
    case RmaAction::stream:
      unlist<Queued>(operation);
      operation.remote_id = put_stream;
      initiator.streaming = &operation;
      endpoint.streams.push_back(operation);
      return worker.schedule(endpoint);
    case RmaAction::await:
      unlist<Queued>(operation);
      if (order_of(operation).is_on_device) return initiator.device.transfers.push_back(operation);
      initiator.awaiting.push_back(operation);
      note_transfer_ended(endpoint);
      return count_awaiting(operation, 1);

    case RmaAction::withdraw:
      worker.schedule(endpoint);
      return finish_rma(operation, operation.withdrawal);
    case RmaAction::give_up_endpoint:
      return give_up_at_deadline(endpoint);
    case RmaAction::fail_unsent:
      return finish_rma(operation, endpoint.error.status);
    case RmaAction::fail_unknown: {
      // A get changes nothing, so nothing about it is unknown.
      const bool is_get = order_of(operation).command.type == PacketType::get;
      return finish_rma(operation, is_get ? endpoint.error.status : Status::outcome_unknown);
    }
  }
}

void on_answer(EndpointImpl& endpoint, Reader reader) {
  RmaReply answer;
  if (!reader.read(answer)) return fail_protocol(endpoint, "an answer of the wrong size");
  RequestImpl* operation = endpoint.worker.requests.find(answer.request_id);
  if (operation == nullptr || operation->kind != RequestImpl::Kind::rma ||
      operation->endpoint != &endpoint) {
    ++endpoint.worker.counters.stale_dropped;
    return;
  }
  RmaInitiator& initiator = *endpoint.initiator;
  if (initiator.awaiting.empty() || &initiator.awaiting.front() != operation) {
    return fail_protocol(endpoint, "an answer out of turn");
  }
  if (const std::string_view fault = take_answer(*operation, answer, reader.rest());
      !fault.empty()) {
    return fail_protocol(endpoint, fault);
  }
  note_outcome(initiator, status_of(answer.earlier));
  complete(*operation, RmaEvent::answered, status_of(answer.rma_status));
  // The flushes that were waiting for this answer, and have no packet of their own.
  while (!initiator.awaiting.empty() &&
         order_of(initiator.awaiting.front()).command.request_id == 0) {
    complete(initiator.awaiting.front(), RmaEvent::answered, Status::ok);
  }
}

RequestImpl* find_streamed_get(const EndpointImpl& endpoint, StreamId stream) {
  if (!endpoint.initiator || endpoint.initiator->awaiting.empty()) return nullptr;
  RequestImpl& first = endpoint.initiator->awaiting.front();
  const bool is_it =
      StreamId{first.number()} == stream && order_of(first).command.type == PacketType::get;
  return is_it ? &first : nullptr;
}

bool has_issued_all(RmaInitiator& initiator) {
  const auto is_drained = [&] { return initiator.queue.empty() && initiator.streaming == nullptr; };
  const bool is_unconfirmed = initiator.has_unconfirmed || !initiator.device.is_settled();
  if (is_drained() && is_unconfirmed && ask_for_confirmation(initiator)) issue_queued(initiator);
  return is_drained() && !initiator.endpoint.has_ended();
}

void lose_all(RmaInitiator& initiator) {
  const EndpointImpl& endpoint = initiator.endpoint;
  initiator.peer_process = 0;
  initiator.window = {};
  initiator.gate = nullptr;
  initiator.stores.reset();
  initiator.huge_page_check.stop();
  DeviceAccess& device = initiator.device;
  if (std::exchange(initiator.has_unconfirmed, false) || !initiator.awaiting.empty() ||
      !device.is_settled()) {
    note_outcome(initiator, Status::outcome_unknown);
  }
  // What went directly into a peer that has died is of no use to anybody.
  if (initiator.is_linked() && endpoint.error.status != Status::closed) {
    note_outcome(initiator, endpoint.error.status);
  }
  for (auto* under_way : {&device.signals, &device.transfers, &initiator.awaiting}) {
    while (!under_way->empty()) fire_rma(under_way->front(), RmaEvent::lost);
  }
  device = {};
  if (initiator.streaming != nullptr) fire_rma(*initiator.streaming, RmaEvent::lost);
  while (!initiator.queue.empty()) fire_rma(initiator.queue.front(), RmaEvent::lost);
}

}  // namespace keel::detail
