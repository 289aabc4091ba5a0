// A receive from the moment that it matches: copying, reading, or taking a stream.
#pragma once

#include "core/api/worker_impl.hpp"

namespace keel::detail {

/// The receive has matched a message that is here whole.
inline void deliver_eager(RequestImpl& receive, const EndpointImpl& from, const MessageHead& head,
                          ConstBytes payload) {
  const bool fits = payload.size() <= receive.data.remaining();
  receive.result.message = from.envelope(head, payload.size());
  receive.data.write(payload);
  receive.worker.step<Receive>(receive.receive_state, Receive::Event::eager, receive.number());
  receive.worker.requests.finish(receive, fits ? Status::ok : Status::truncated);
}

/// The receive has matched an RTS.
void start_moving(RequestImpl& receive, EndpointImpl& from, const Rts& rts);
/// Copies a bounded amount from the sender's memory.
void read_some(RequestImpl& receive);
/// An RDMA device has read all of the payload, or has been denied it.
void on_payload_read(RequestImpl& receive, bool is_done);

/// Where the next bytes of a rendezvous belong; empty if nowhere.
[[nodiscard]] MutableBytes receive_landing(const EndpointImpl& endpoint, StreamId stream);
void on_receive_stream(EndpointImpl& endpoint, StreamId stream, ConstBytes piece);

void fire_receive(RequestImpl& receive, Receive::Event event);

}  // namespace keel::detail
