// A receive from the moment that it matches: copying, reading, or taking a stream.
#pragma once

#include "core/engine.hpp"

namespace keel::detail {

/// The receive has matched a message that is here whole.
inline void deliver_eager(Operation& receive, const Connection& from, const MessageHead& head,
                          ConstBytes payload) {
  const bool fits = payload.size() <= receive.data.remaining();
  receive.result.message = from.envelope(head, payload.size());
  receive.data.write(payload);
  receive.engine.step<Receive>(receive.receive_state, Receive::Event::eager, receive.number());
  receive.engine.requests.finish(receive, fits ? Status::ok : Status::truncated);
}

/// The receive has matched an RTS.
void start_moving(Operation& receive, Connection& from, const Rts& rts);
/// Copies a bounded amount from the sender's memory.
void read_some(Operation& receive);
/// An RDMA device has read all of the payload, or has been denied it.
void on_payload_read(Operation& receive, bool is_done);

/// Where the next bytes of a rendezvous belong; empty if nowhere.
[[nodiscard]] MutableBytes receive_landing(const Connection& connection, StreamId stream);
void on_receive_stream(Connection& connection, StreamId stream, ConstBytes piece);

void fire_receive(Operation& receive, Receive::Event event);

}  // namespace keel::detail
