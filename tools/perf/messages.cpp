// The timed loops of messages. They do the same work as those of ucx_perftest, so that the figures
// can be compared. All messages share one buffer, receives accept any sender, and both sides take a
// time stamp in each iteration. Each active message is copied, and a stream ends when the receiver
// acknowledges all of it.
#include "perf/messages.hpp"

#include <algorithm>
#include <stdexcept>

#include "perf/window.hpp"

namespace keel::perf {
namespace {

// Each subclass has `send`, `expect`, which prepares for one more message, and `await_expected`.
class Messages {
 public:
  Messages(Session& session, const Step& step)
      : session_(session),
        outgoing_(session, step, Window::Direction::out),
        incoming_(session, step, Window::Direction::in) {}

  void await_sent() { outgoing_.drain(); }

 protected:
  Session& session_;
  Window outgoing_;
  Window incoming_;
};

class TaggedMessages : public Messages {
 public:
  using Messages::Messages;

  void send() {
    outgoing_.post([this](ConstBytes payload) {
      return session_.worker().send(session_.peer(), data_tag, payload);
    });
  }
  void expect() {
    incoming_.post([this](MutableBytes buffer) {
      return session_.worker().receive({.tag = data_tag}, buffer);
    });
  }
  void await_expected() { incoming_.drain(); }
};

class ActiveMessages : public Messages {
 public:
  ActiveMessages(Session& session, const Step& step)
      : Messages(session, step), window_(step.window) {
    session.worker().on_active(handler_id, [this](const ActiveMessage& message) { take(message); });
  }
  ActiveMessages(const ActiveMessages&) = delete;
  ActiveMessages& operator=(const ActiveMessages&) = delete;
  ~ActiveMessages() { session_.worker().on_active(handler_id, {}); }

  void send() {
    outgoing_.post([this](ConstBytes payload) {
      return session_.worker().send_active(session_.peer(), handler_id, {}, payload);
    });
  }
  // Like a tagged receiver, this runs at most one window ahead of the arrivals.
  void expect() {
    ++expected_;
    session_.spin_until([this] { return incoming_.posted() + window_ >= expected_; });
  }
  void await_expected() {
    session_.spin_until([this] { return incoming_.posted() >= expected_; });
    incoming_.drain();
  }

 private:
  static constexpr HandlerId handler_id = 1;

  void take(const ActiveMessage& message) {
    // A handler cannot wait for room. It never has to, because the sender reuses a slot only after
    // its message was received.
    if (!incoming_.has_room()) throw std::runtime_error("the other side overran its window");
    incoming_.post([&](MutableBytes buffer) {
      if (message.message.length != buffer.size()) {
        throw std::runtime_error("the other side sent a message of the wrong size");
      }
      Worker& worker = session_.worker();
      if (message.rendezvous) return worker.receive(worker.keep(message).value(), buffer);
      std::copy(message.payload.begin(), message.payload.end(), buffer.begin());
      return Request(Status::ok);
    });
  }

  std::size_t window_;
  std::uint64_t expected_ = 0;
};

// Time stamps are taken while a message is in flight, so they add no latency.
template <class Kind>
void ping_pong(Session& session, Kind& messages, std::uint64_t iterations, LoopTimer& timer) {
  if (session.is_initiator()) {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      messages.send();
      messages.expect();
      if (iteration > 0) timer.lap();
      messages.await_expected();
    }
    timer.lap();
  } else {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      messages.expect();
      messages.await_expected();
      messages.send();
      timer.lap();
    }
  }
  messages.await_sent();
}

template <class Kind>
void stream(Session& session, Kind& messages, std::uint64_t iterations, LoopTimer& timer) {
  if (session.is_initiator()) {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      messages.send();
      timer.lap();
    }
    messages.await_sent();
    session.await_signal();
  } else {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      messages.expect();
      timer.lap();
    }
    messages.await_expected();
    session.signal();
  }
}

template <class Kind, void (*loop)(Session&, Kind&, std::uint64_t, LoopTimer&)>
Timing measure(Session& session, const Step& step) {
  Kind messages(session, step);
  return time_rounds(session, step, [&](std::uint64_t iterations, LoopTimer& timer) {
    loop(session, messages, iterations, timer);
  });
}

}  // namespace

Timing tag_latency(Session& session, const Step& step) {
  return measure<TaggedMessages, ping_pong>(session, step);
}

Timing tag_bandwidth(Session& session, const Step& step) {
  return measure<TaggedMessages, stream>(session, step);
}

Timing active_latency(Session& session, const Step& step) {
  return measure<ActiveMessages, ping_pong>(session, step);
}

Timing active_bandwidth(Session& session, const Step& step) {
  return measure<ActiveMessages, stream>(session, step);
}

}  // namespace keel::perf
