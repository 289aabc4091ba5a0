// Endless, checked traffic of every kind in both directions, which stops and cleans up when a peer
// fails. To add a kind of operation, write a `start_` function for it and call that in `start`.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "support/role.hpp"

namespace keel::test {

/// Both sides of an endpoint need one. It takes the worker's handlers for IDs 1 and 2, and closes
/// each endpoint once all its operations have completed. Destroying it destroys the worker.
class Traffic {
 public:
  explicit Traffic(Worker& worker);
  Traffic(const Traffic&) = delete;
  Traffic& operator=(const Traffic&) = delete;
  ~Traffic();

  /// Only one side has to call this. The other side starts when the first message arrives.
  void start(Endpoint endpoint);
  /// Closes an endpoint gracefully, amid its traffic.
  Request close(Endpoint endpoint);

  /// True once each region of that peer has been accessed, so that no more mappings will be made.
  [[nodiscard]] bool has_used_regions(Endpoint endpoint) const;
  /// The endpoints that still have operations in flight.
  [[nodiscard]] std::size_t endpoint_count() const { return sessions_.size(); }
  /// The memory that its receives hold.
  [[nodiscard]] std::size_t buffer_bytes() const { return buffer_bytes_; }

  /// The operations that have ended otherwise than with `ok`.
  [[nodiscard]] std::size_t failure_count() const { return failure_count_; }

  /// Runs after each payload has been checked.
  std::function<void(Endpoint)> on_payload = [](Endpoint /*source*/) {};

 private:
  /// Messages of one kind. Each that arrives is answered by another.
  struct Flow {
    Tag tag;  // or handler ID
    bool is_active;
    std::size_t least_bytes;
    std::size_t most_bytes;

    [[nodiscard]] ConstBytes payload(std::uint64_t number) const;
  };
  /// One of the peer's regions: a counter, and room for a payload.
  struct RemoteRegion {
    RemoteKey key;
    std::uint64_t rounds = 0;
    std::uint64_t fetched = 0;
    bool is_busy = false;
  };
  struct Session {
    Endpoint endpoint;
    std::size_t outstanding = 0;
    bool is_closing = false;
    std::map<Tag, std::uint64_t> sent{};
    std::map<Tag, std::uint64_t> received{};
    std::map<Tag, RemoteRegion> remote_regions{};
    /// Each deleter deregisters a region. They run once the endpoint has closed.
    std::vector<std::shared_ptr<void>> own_regions{};
  };

  void start_messages(Session& session);
  void start_access(Session& session);
  void access(Session& session, RemoteRegion& remote);
  std::shared_ptr<std::byte> allocate(std::size_t size_bytes);
  void send(Session& session, const Flow& flow);
  void receive(Session& session, const Flow& flow);
  void on_active(const Flow& flow, const ActiveMessage& arrived);
  void check_order(Session& session, const Envelope& message);
  void check_and_answer(Session& session, const Flow& flow, const Envelope& message,
                        ConstBytes bytes);
  /// Checks the request's status, and runs `on_success` if it is `ok`.
  void track(Session& session, Request request,
             const std::function<void(const Envelope&)>& on_success = {});

  static const std::vector<Flow> flows;
  static const Flow puts;

  Worker& worker_;
  std::map<Endpoint, Session> sessions_;
  std::size_t buffer_bytes_ = 0;
  std::size_t failure_count_ = 0;
};

}  // namespace keel::test
