// Gathers the endpoints' errors into a flush's status.
#include "core/rma_flush.hpp"

#include "base/fence.hpp"
#include "core/interrupt.hpp"
#include "core/rma_initiator.hpp"

namespace keel::detail {
namespace {

// A flush gathers its outcome in `result`, which nobody sees until it has finished.
void add_error(Operation& flush, const FirstError& error) {
  if (flush.result.status == Status::ok) flush.result = {error.status, error.cause};
}

void finish_flush(Operation& flush) {
  flush.engine.requests.finish(flush, flush.result.status, flush.result.cause);
}

void collect(Operation& flush, RmaInitiator& initiator) {
  add_error(flush, std::exchange(initiator.first_error, {}));
  const Connection& connection = initiator.connection;
  if (connection.has_ended() && connection.error.status != Status::closed) {
    add_error(flush, {connection.error.status});
  }
  if (initiator.queue.empty() && initiator.is_settled()) unlist<RmaInitiator>(initiator);
}

void count_down(Operation& flush) {
  if (--flush.probes_left == 0) finish_flush(flush);
}

void flush_one(Operation& flush, RmaInitiator& initiator) {
  Connection& connection = initiator.connection;
  // A peer that has gone is asked anyway, so that the flush ends with the endpoint's failure.
  if (initiator.peer_process != 0 && connection.state == Link::State::open &&
      !connection.lane->is_peer_there()) {
    initiator.has_unconfirmed = true;
  }
  if (initiator.queue.empty() && initiator.is_settled()) return collect(flush, initiator);
  Operation* probe = create_rma_operation(initiator, {.command = {.type = PacketType::flush},
                                                      .signal = {},
                                                      .key = {},
                                                      .signal_key = {},
                                                      .flush_id = flush.number()});
  if (probe == nullptr) return add_error(flush, {Status::limit_reached});
  ++flush.probes_left;
  if (&initiator.queue.front() == probe) issue_queued(initiator);
}

void fence_one(RmaInitiator& initiator) {
  if (!initiator.queue.empty() || !initiator.is_settled()) ++initiator.fences_posted;
}

}  // namespace

Request post_flush(Engine& engine, Connection* connection, const Deadline& deadline) {
  full_fence();  // direct stores are visible from here on
  Operation* flush = engine.requests.create(Operation::Kind::flush);
  if (flush == nullptr) return Request(Status::limit_reached);
  flush->result = {Status::ok};
  flush->probes_left = 1;
  if (connection != nullptr) {
    flush_one(*flush, use_initiator(*connection));
  } else {
    add_error(*flush, std::exchange(engine.unflushed_error, {}));
    for (auto next = engine.unflushed.begin(); next != engine.unflushed.end();)
      flush_one(*flush, *next++);
  }
  count_down(*flush);
  // A request that ends in its call has no room for a cause.
  if (flush->kind == Operation::Kind::finished && flush->result.cause == flush->result.status) {
    return Request(engine.requests.test(flush->handle()).status);
  }
  start_deadline(*flush, deadline);
  return flush->handle();
}

void post_fence(Engine& engine, Connection* connection) {
  full_fence();  // orders the direct accesses
  if (connection == nullptr) {
    for (RmaInitiator& initiator : engine.unflushed) fence_one(initiator);
  } else if (connection->initiator) {
    fence_one(*connection->initiator);
  }
}

void finish_probe(Operation& probe) {
  Requests& requests = probe.engine.requests;
  RmaInitiator& initiator = *probe.connection->initiator;
  Operation* flush = requests.find(order_of(probe).flush_id);
  requests.finish(probe, Status::ok);
  (void)requests.test(probe.handle());
  if (flush == nullptr || flush->kind != Operation::Kind::flush) return;
  collect(*flush, initiator);
  count_down(*flush);
}

void withdraw_flush(Operation& flush) {
  add_error(flush, {flush.withdrawal});
  finish_flush(flush);
}

}  // namespace keel::detail
