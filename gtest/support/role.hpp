// What one side of a test is given: its worker, its peer, and bounded ways to wait for things.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string_view>
#include <vector>

#include "keel/keel.hpp"
#include "support/checks.hpp"
#include "support/launcher.hpp"
#include "support/payload.hpp"

namespace keel::test {

/// The line that called a helper, to which a failure is charged.
struct Caller {
  explicit Caller(const char* file_name = __builtin_FILE(), int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}
  const char* file;
  int line;
};

/// A posted receive, and its buffer.
struct Incoming {
  Request request;
  MutableBytes buffer;
};

/// What a completion handler has been told so far.
struct Watched {
  int calls = 0;
  Completion completion;
};

/// A wait that runs out of patience throws, which ends the role and fails the test. Buffers that a
/// role hands out last longer than its worker.
class Role {
 public:
  /// Swaps addresses with the other roles.
  Role(Worker& own_worker, OobChannel& oob, std::size_t own_rank, std::size_t role_count);
  Role(const Role&) = delete;
  Role& operator=(const Role&) = delete;
  ~Role();

  Worker& worker;
  const std::size_t rank;
  /// The role that is meant where none is named: the second for the first, else the first.
  const std::size_t other;
  /// Every role's address, by rank.
  std::vector<Address> addresses;
  /// The endpoint to `other`, which the helpers for messages use.
  Endpoint peer = Endpoint::none;
  /// The calls of `on_disconnect`, unless the test sets a handler of its own.
  std::vector<EndpointInfo> disconnects;

  /// @name Meeting the other roles, outside Keel
  /// @{

  /// Waits for every role, and drives the worker meanwhile.
  void barrier(Caller caller = Caller());
  /// The same barrier, but this role's worker stands still, like that of a program that computes.
  void idle_barrier(Caller caller = Caller());
  /// Stands still from one barrier of the other roles to their next.
  void idle_between_barriers(Caller caller = Caller());
  /// Stands still until `other` has died.
  void idle_until_peer_dies();
  /// A barrier that gives each role the value of its `other`.
  std::uint64_t exchange(std::uint64_t value = 0, Caller caller = Caller());
  /// Exits the process without a destructor, or else destroys the worker. Call it last.
  void die() { oob_.die(worker); }

  /// @}
  /// @name Waiting
  /// @{

  /// Drives the worker until `condition` holds, which only the worker's events may bring about.
  void until(const std::function<bool()>& condition, Caller caller = Caller());
  /// Drives the worker until its clock has passed `time`.
  void pass(TimePoint time);
  Completion finish(Request request, Caller caller = Caller());
  Status status(Request request, Caller caller = Caller()) {
    return finish(request, caller).status;
  }
  /// Waits until a probe finds a message.
  Envelope arrival(const Match& match, Caller caller = Caller());
  ClaimedMessage claim(const Match& match, Caller caller = Caller());
  /// Waits for a call of `on_disconnect`, and gives the first.
  EndpointInfo disconnect(Caller caller = Caller());
  /// Reports the request by a handler, which must have run exactly once when the role ends.
  const Watched& watch(Request request, Caller caller = Caller());

  /// @}
  /// @name Messages whose payload is the pattern of their tag
  /// @{

  ConstBytes payload(std::size_t size_bytes, Tag tag);
  MutableBytes buffer(std::size_t size_bytes);
  Request post_send(Tag tag, std::size_t size_bytes, const SendOptions& options = {});
  Incoming post_receive(const Match& match, std::size_t size_bytes, const Deadline& deadline = {});
  Incoming post_receive(Claim claim, std::size_t size_bytes, const Deadline& deadline = {});
  /// Waits for a receive, and checks its status, its envelope and each byte of its buffer.
  Envelope expect(const Incoming& incoming, Tag tag, std::size_t size_bytes,
                  Caller caller = Caller());
  void send(Tag tag, std::size_t size_bytes, Caller caller = Caller());
  Envelope receive(Tag tag, std::size_t size_bytes, Caller caller = Caller());
  /// Both roles call it, to show that their endpoint carries both protocols both ways.
  void exchange_messages(Caller caller = Caller());

  /// @}

  /// Connects by address, and waits until that is done.
  Endpoint connect(std::size_t to, Caller caller = Caller());
  EndpointInfo info() { return worker.info(peer).value(); }
  std::uint64_t counter(std::string_view name) { return worker.counter(name).value(); }
  Deadline in(Duration time) { return {.at = worker.now() + time}; }
  Deadline hard_in(Duration time) { return {.at = worker.now() + time, .hard = true}; }
  [[nodiscard]] bool has_worker() const { return worker.counter("requests").ok(); }

  /// Serves the other roles until they have all ended, and checks that nothing is left over.
  void finalize();

 private:
  std::vector<Bytes> gather(ConstBytes note, bool driving, Caller caller);

  OobChannel& oob_;
  std::size_t role_count_;
  std::deque<Bytes> memory_;
  std::deque<std::pair<Watched, Caller>> watched_;
};

}  // namespace keel::test
