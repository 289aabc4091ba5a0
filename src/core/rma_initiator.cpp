// Carries out the machine of an RMA request.
#include "core/rma_initiator.hpp"

#include "base/error.hpp"
#include "core/lifecycle.hpp"
#include "core/output.hpp"
#include "core/rma_device.hpp"
#include "core/rma_direct.hpp"
#include "core/rma_flush.hpp"

namespace keel::detail {
namespace {

using RmaEvent = RmaRequest::Event;
using RmaAction = RmaRequest::Action;

void finish_rma(Operation& operation, Status status) {
  RmaInitiator& initiator = *operation.connection->initiator;
  const Status cause = status == Status::outcome_unknown ? cause_of_unknown(initiator) : status;
  if (initiator.streaming == &operation) initiator.streaming = nullptr;
  note_outcome(initiator, status);
  if (order_of(operation).command.type == PacketType::flush) return finish_flush_request(operation);
  operation.engine.requests.finish(operation, status, cause);
}

void count_awaiting(Operation& operation, int change) {
  if (order_of(operation).is_on_device) return;
  RmaInitiator& initiator = *operation.connection->initiator;
  initiator.awaiting_count += change;
  if (order_of(operation).command.type == PacketType::get) initiator.gets_awaiting += change;
}

void complete(Operation& operation, RmaEvent event, Status status) {
  operation.result.cause = status;
  fire_rma(operation, event);
}

DirectOutcome perform_directly(RmaInitiator& initiator, Operation& operation) {
  const RmaOrder& order = order_of(operation);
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
  if (order.wakes && outcome == Status::ok) wake_target(initiator.connection);
  return outcome;
}

bool may_go_directly(RmaInitiator& initiator, const RmaOrder& order) {
  const bool is_mapped = order.key.arena.inode != 0;
  const bool has_path = order.command.type == PacketType::get
                            ? is_mapped || initiator.connection.lane->can_read()
                            : is_mapped && can_store_directly(initiator);
  return has_path && sees_directly(initiator, order.key);
}

// Posting could not tell while the endpoint was connecting. The target would refuse a packet, but
// direct access would reach any worker of its process.
bool has_foreign_key(const Connection& connection, const RmaOrder& order) {
  const bool has_signal = (order.command.flags & RmaCommand::has_signal) != 0;
  return order.key.incarnation != connection.peer_incarnation ||
         (has_signal && order.signal_key.incarnation != connection.peer_incarnation);
}

bool try_send_put(RmaInitiator& initiator, Operation& put) {
  Connection& connection = initiator.connection;
  const RmaOrder& order = order_of(put);
  RmaCommand command = order.command;
  const bool is_streamed = command.value > connection.eager_limit_bytes;
  if (is_streamed) command.flags |= RmaCommand::streamed;
  const std::array<ConstBytes, 2> pieces{
      (command.flags & RmaCommand::has_signal) != 0 ? bytes_of(order.signal) : ConstBytes(),
      is_streamed ? ConstBytes() : put.data.flatten(connection.engine.scratch)};
  if (!try_send(connection, bytes_of(command), pieces,
                sizeof command + pieces[0].size() + pieces[1].size())) {
    return false;
  }
  initiator.has_unconfirmed = true;
  complete(put, is_streamed ? RmaEvent::announced : RmaEvent::performed, Status::ok);
  return true;
}

bool try_send_command(RmaInitiator& initiator, Operation& operation) {
  RmaCommand& command = order_of(operation).command;
  const bool wants_answer = command.type != PacketType::atomic || operation.data.remaining() > 0;
  if (wants_answer && initiator.awaiting_count >= answer_window) return false;
  command.request_id = wants_answer ? operation.number() : 0;
  if (!try_send(initiator.connection, bytes_of(command))) return false;
  initiator.has_unconfirmed = !wants_answer;
  complete(operation, wants_answer ? RmaEvent::asked : RmaEvent::performed, Status::ok);
  return true;
}

// A flush needs a packet only if no answer that is on its way will confirm all before it.
bool try_issue_flush_request(RmaInitiator& initiator, Operation& request) {
  if (!initiator.device.is_settled()) {
    confirm_writes(initiator);
    return false;
  }
  if (initiator.has_unconfirmed)
    return !initiator.connection.blocked && try_send_command(initiator, request);
  complete(request, initiator.awaiting.empty() ? RmaEvent::performed : RmaEvent::asked, Status::ok);
  return true;
}

// Puts a flush of our own at the front of the queue.
bool ask_for_confirmation(RmaInitiator& initiator) {
  Operation* request = create_rma_operation(initiator, {{.type = PacketType::flush}, {}, {}, {}});
  if (request == nullptr) {
    end_connection(initiator.connection,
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
  Operation& operation = initiator.queue.front();
  const RmaOrder& order = order_of(operation);
  if (order.command.type == PacketType::flush) return try_issue_flush_request(initiator, operation);
  if (has_foreign_key(initiator.connection, order)) {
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
  if (initiator.connection.blocked) return false;
  if (order.command.type == PacketType::put) return try_send_put(initiator, operation);
  return try_send_command(initiator, operation);
}

// What is wrong with an answer to `operation`; nothing if it has been taken.
std::string_view take_answer(Operation& operation, const RmaAnswer& answer, ConstBytes payload) {
  if (status_of(answer.verdict) == Status::protocol_error ||
      status_of(answer.earlier) == Status::protocol_error) {
    return "an answer with an unknown verdict";
  }
  const PacketType type = order_of(operation).command.type;
  const bool has_bytes = answer.verdict == Verdict::done && type == PacketType::get;
  if (payload.size() != (has_bytes ? operation.data.remaining() : 0))
    return "an answer of the wrong size";
  if (answer.verdict == Verdict::done) {
    operation.data.write(type == PacketType::atomic ? bytes_of(answer.value) : payload);
  }
  return {};
}

}  // namespace

[[gnu::noinline]] RmaInitiator& make_initiator(Connection& connection) {
  connection.initiator = std::make_unique<RmaInitiator>(connection);
  if (connection.lane) attach_lane(*connection.initiator, *connection.lane);
  return *connection.initiator;
}

void attach_lane(RmaInitiator& initiator, Lane& lane) {
  initiator.peer_process = lane.peer_process();
  initiator.device.lane = lane.rdma();
}

Operation* create_rma_operation(RmaInitiator& initiator, const RmaOrder& order) {
  Engine& engine = initiator.connection.engine;
  Operation* operation = engine.requests.create(Operation::Kind::rma, [&](Operation& made) {
    made.header.allocate(engine.blocks, sizeof order);
  });
  if (operation == nullptr) return nullptr;
  operation->connection = &initiator.connection;
  auto* kept = new (operation->header.bytes().data()) RmaOrder(order);
  kept->fences = initiator.fences_posted;
  initiator.queue.push_back(*operation);
  return operation;
}

RmaOrder& order_of(Operation& operation) noexcept {
  return *std::launder(reinterpret_cast<RmaOrder*>(operation.header.bytes().data()));
}

void issue_queued(RmaInitiator& initiator) {
  constexpr int operations_per_turn = 1024;
  Connection& connection = initiator.connection;
  if (!initiator.device.signals.empty()) send_signals(initiator);
  for (int issued = 0; !initiator.queue.empty(); ++issued) {
    if (!connection.lane || initiator.streaming != nullptr) return;
    if (issued == operations_per_turn) return connection.engine.schedule(connection);
    bool has_issued = false;
    if (!try_allocating([&] { has_issued = try_issue_front(initiator); })) {
      return fail_out_of_memory(connection);
    }
    if (!has_issued) return;
  }
}

// The put is complete, so this worker may not be driven again, and the packet cannot wait in a
// queue. Nor need it: a lane that refuses it is full of packets that wake the target just as well.
void wake_target(Connection& connection) {
  const Control packet{.type = PacketType::wake};
  if (!connection.accept_packet.empty()) return send_control(connection, packet);
  if (connection.lane->try_send(bytes_of(packet), {}, sizeof packet)) return;
  full_fence();  // the signal is visible before the lane is found to be full
  (void)connection.lane->try_send(bytes_of(packet), {}, sizeof packet);
}

void fire_rma(Operation& operation, RmaEvent event) {
  Engine& engine = operation.engine;
  Connection& connection = *operation.connection;
  RmaInitiator& initiator = *connection.initiator;
  const RmaRequest::State before = operation.rma_state;
  const RmaAction action = engine.step<RmaRequest>(operation.rma_state, event, operation.number());
  if (before == RmaRequest::State::awaiting && operation.rma_state != before)
    count_awaiting(operation, -1);
  switch (action) {
    case RmaAction::none:
      return;
    case RmaAction::complete:
      // The queue may have been waiting for it.
      if (before != RmaRequest::State::queued && !initiator.queue.empty())
        engine.schedule(connection);
      note_transfer_ended(connection);
      return finish_rma(operation, operation.result.cause);
    case RmaAction::stream:
      unlist<Queued>(operation);
      operation.remote_id = put_stream;
      initiator.streaming = &operation;
      connection.streams.push_back(operation);
      return engine.schedule(connection);
    case RmaAction::await:
      unlist<Queued>(operation);
      if (order_of(operation).is_on_device) return initiator.device.transfers.push_back(operation);
      initiator.awaiting.push_back(operation);
      note_transfer_ended(connection);
      return count_awaiting(operation, 1);

    case RmaAction::withdraw:
      engine.schedule(connection);
      return finish_rma(operation, operation.withdrawal);
    case RmaAction::give_up_endpoint:
      return give_up_at_deadline(connection);
    case RmaAction::fail_unsent:
      return finish_rma(operation, connection.error.status);
    case RmaAction::fail_unknown: {
      // A get changes nothing, so nothing about it is unknown.
      const bool is_get = order_of(operation).command.type == PacketType::get;
      return finish_rma(operation, is_get ? connection.error.status : Status::outcome_unknown);
    }
  }
}

void on_answer(Connection& connection, Reader reader) {
  RmaAnswer answer;
  if (!reader.read(answer)) return fail_protocol(connection, "an answer of the wrong size");
  Operation* operation = connection.engine.requests.find(answer.request_id);
  if (operation == nullptr || operation->kind != Operation::Kind::rma ||
      operation->connection != &connection) {
    ++connection.engine.counters.stale_dropped;
    return;
  }
  RmaInitiator& initiator = *connection.initiator;
  if (initiator.awaiting.empty() || &initiator.awaiting.front() != operation) {
    return fail_protocol(connection, "an answer out of turn");
  }
  if (const std::string_view fault = take_answer(*operation, answer, reader.rest());
      !fault.empty()) {
    return fail_protocol(connection, fault);
  }
  note_outcome(initiator, status_of(answer.earlier));
  complete(*operation, RmaEvent::answered, status_of(answer.verdict));
  // The flushes that were waiting for this answer, and have no packet of their own.
  while (!initiator.awaiting.empty() &&
         order_of(initiator.awaiting.front()).command.request_id == 0) {
    complete(initiator.awaiting.front(), RmaEvent::answered, Status::ok);
  }
}

Operation* find_streamed_get(const Connection& connection, StreamId stream) {
  if (!connection.initiator || connection.initiator->awaiting.empty()) return nullptr;
  Operation& first = connection.initiator->awaiting.front();
  const bool is_it =
      StreamId{first.number()} == stream && order_of(first).command.type == PacketType::get;
  return is_it ? &first : nullptr;
}

bool has_issued_all(RmaInitiator& initiator) {
  const auto is_drained = [&] { return initiator.queue.empty() && initiator.streaming == nullptr; };
  const bool is_unconfirmed = initiator.has_unconfirmed || !initiator.device.is_settled();
  if (is_drained() && is_unconfirmed && ask_for_confirmation(initiator)) issue_queued(initiator);
  return is_drained() && !initiator.connection.has_ended();
}

void lose_all(RmaInitiator& initiator) {
  const Connection& connection = initiator.connection;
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
  if (initiator.is_linked() && connection.error.status != Status::closed) {
    note_outcome(initiator, connection.error.status);
  }
  for (auto* under_way : {&device.signals, &device.transfers, &initiator.awaiting}) {
    while (!under_way->empty()) fire_rma(under_way->front(), RmaEvent::lost);
  }
  device = {};
  if (initiator.streaming != nullptr) fire_rma(*initiator.streaming, RmaEvent::lost);
  while (!initiator.queue.empty()) fire_rma(initiator.queue.front(), RmaEvent::lost);
}

}  // namespace keel::detail
