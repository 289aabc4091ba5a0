// Gathers the endpoints' errors into a flush's status.
#include "core/rma_flush.hpp"

#include "base/error.hpp"
#include "base/fence.hpp"
#include "core/interrupt.hpp"
#include "core/rma_initiator.hpp"

namespace keel::detail {
namespace {

// A flush gathers its outcome in `result`, which nobody sees until it has finished.
void add_error(Operation& flush, const FirstError& error) {
  if (flush.result.status == Status::ok) flush.result = {error.status, error.cause};
}

using Probes = List<Operation, Owned>;

// The probes that a flush waits for, which it keeps in its header block. Null if it has had none.
Probes* probes_of(Operation& flush) {
  const MutableBytes block = flush.header.bytes();
  return block.empty() ? nullptr : std::launder(reinterpret_cast<Probes*>(block.data()));
}

bool make_probe_list(Operation& flush) {
  return probes_of(flush) != nullptr || try_allocating([&] {
           new (flush.header.allocate(flush.engine.blocks, sizeof(Probes)).data()) Probes;
         });
}

// Only a probe whose packet has gone out stays, to take its answer. The answer window bounds those.
void abandon(Operation& probe) {
  unlist<Owned>(probe);
  order_of(probe).flush_id = 0;
  if (probe.rma_state == RmaRequest::State::queued) {
    probe.withdrawal = Status::cancelled;
    fire_rma(probe, RmaRequest::Event::cancel);
  } else if (order_of(probe).command.request_id == 0) {
    probe.result.cause = Status::ok;
    fire_rma(probe, RmaRequest::Event::answered);
  }
}

void finish_flush(Operation& flush) {
  if (Probes* probes = probes_of(flush)) {
    while (!probes->empty()) abandon(probes->front());
    std::destroy_at(probes);
  }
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
  if (!make_probe_list(flush)) return add_error(flush, {Status::limit_reached});
  Operation* probe = create_rma_operation(initiator, {.command = {.type = PacketType::flush},
                                                      .signal = {},
                                                      .key = {},
                                                      .signal_key = {},
                                                      .flush_id = flush.number()});
  if (probe == nullptr) return add_error(flush, {Status::limit_reached});
  ++flush.probes_left;
  probes_of(flush)->push_back(*probe);
  if (&initiator.queue.front() == probe) issue_queued(initiator);
}

void fence_one(RmaInitiator& initiator) {
  if (!initiator.queue.empty() || !initiator.is_settled()) ++initiator.fences_posted;
}

}  // namespace

Request post_flush(Engine& engine, Connection* connection, const Deadline& deadline) {
  full_fence();  // direct stores are visible from here on
  RmaInitiator* only = connection == nullptr ? nullptr : &use_initiator(*connection);
  Operation* flush = engine.requests.create(Operation::Kind::flush);
  if (flush == nullptr) return Request(Status::limit_reached);
  flush->result = {Status::ok};
  flush->probes_left = 1;
  if (only != nullptr) {
    flush_one(*flush, *only);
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
