// Connects one endpoint. It tries the transports in order and one transport's routes in parallel,
// and sends its REQUEST on the first lane where the right worker answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/list.hpp"
#include "base/timers.hpp"
#include "core/wireup/address.hpp"
#include "core/wireup/handshake.hpp"
#include "core/wireup/transport_reason.hpp"
#include "core/wireup/wireup.hpp"

namespace keel::detail {

/// A connector ends by opening or failing its endpoint, which then stops and retires it. Once it
/// has started, running out of memory fails the endpoint.
class Connector final : public Retirable, public ListHook<Connector> {
 public:
  Connector(Wireup& wireup, WorkerEndpoint& endpoint);
  ~Connector() override;

  /// Adds the routes of a worker's address, ahead of the same transport's earlier routes.
  void add_routes(const UnpackedAddress& address);
  /// Starts dialling those routes, once no older endpoint with that worker connects or delivers.
  void dial_worker() noexcept;
  /// Checks again whether an older endpoint with that worker still holds this one up, now that
  /// `other` does not.
  void resume(const WorkerEndpoint& other) noexcept;
  /// Like `add_routes`, for an address that the caller gives after `dial_worker`.
  void try_also(const UnpackedAddress& address) noexcept;

  /// Resolves `host_port` and dials it, after a wait in its `ConnectQueue` if that is full.
  /// Returns an error, and leaves the endpoint alone, if `host_port` is malformed.
  [[nodiscard]] std::optional<Error> dial_listener(std::string_view host_port,
                                                   const ConnectOptions& options);

  /// Fails the endpoint at the earliest of the times that it is given.
  void finish_by(TimePoint deadline) noexcept;

  [[nodiscard]] WorkerEndpoint& endpoint() const noexcept { return endpoint_; }
  /// Whether the server may accept at any moment.
  [[nodiscard]] bool has_requested() const noexcept;
  /// Sends the REQUEST now if need be, and gives its lane to the channel for early data. False if
  /// the transport has none. If it throws, a REQUEST may have been sent all the same.
  [[nodiscard]] bool try_open_early();
  /// Before each tick of the progress timeout, discounts the silence that is not the peer's.
  void excuse_silence() noexcept;
  /// Tells the server to disregard the REQUEST, if one has been sent, and revokes the early data.
  void withdraw();
  void stop();

 private:
  class Attempt;
  struct Candidate {
    Transport* transport;
    Route route;
  };

  [[nodiscard]] bool is_for_this_worker() const noexcept;
  void on_deadline() { endpoint_.end({Status::timed_out, "it had not connected by its deadline"}); }
  void connect_self();
  [[nodiscard]] std::vector<Candidate> candidates_for(const std::vector<Locator>& locators);
  void on_resolved(const Result<std::vector<Route>>& routes);
  void start_waiting_dialers(std::size_t most_under_way);
  void leave_queue();
  void note_applied();
  void forget_admission() noexcept;
  void note_progress() noexcept;
  /// Makes the bond for a REQUEST, unless an earlier one has, and returns its nonce.
  [[nodiscard]] Token prepare_bond();
  void try_next();
  void try_next_or_fail() noexcept;
  void try_next_in(Duration delay);
  [[nodiscard]] bool start_attempt(const Candidate& candidate);
  void drop(Attempt& attempt);
  void retire(std::unique_ptr<Attempt> attempt) noexcept;
  void keep_only(Attempt* attempt);
  void drop_standby() noexcept;
  void note_failure(std::string_view transport, std::string_view where, const Error& error);
  /// Drops a failed attempt. False if that has ended the endpoint.
  [[nodiscard]] bool drop_failed(Attempt& attempt, const Error& error);
  void skip_route(Attempt& attempt, const Error& error);
  void redial(Attempt& attempt, const Error& error);
  [[nodiscard]] bool move_to_better_transport(Attempt& attempt, ConstBytes locators);

  WorkerEndpoint& endpoint_;
  Wireup& wireup_;
  Identity server_;  // a listener's incarnation is known from its CHALLENGE
  std::uint64_t listener_id_ = 0;
  Bytes greeting_;
  std::vector<Locator> locators_;                 // of the last address whose routes were added
  bool awaits_turn_ = false;                      // behind an older endpoint with the same worker
  std::optional<ConnectQueues::iterator> queue_;  // a listener's, once its name is resolved
  std::uint64_t queue_progress_seen_ = 0;
  bool has_applied_ = false;  // to a deferred listener
  /// That listener's own, while `server_` is the worker that has admitted this side.
  std::optional<Identity> deferring_listener_;

  std::unique_ptr<WorkerBond> bond_;  // from the first REQUEST that asks for one
  Token bond_nonce_{};
  bool may_be_accepted_ = false;  // a lane has broken after its REQUEST
  bool may_upgrade_ = true;
  std::uint64_t last_serial_ = 0;

  std::unique_ptr<Lookup> lookup_;
  std::vector<Candidate> candidates_;  // not yet tried, the next one first
  std::vector<std::unique_ptr<Attempt>> attempts_;
  // The lane to a listener, while a better transport is tried. Behind a load balancer, a new one
  // might lead to another server.
  std::unique_ptr<Attempt> standby_;
  Timer next_try_;
  Timer deadline_timer_;
  TimePoint deadline_ = TimePoint::max();
  int redials_ = 0;
  int hangup_cost_ = 0;  // of the hang-ups since the server last said to try again
  Error failure_{Status::unreachable, {}};
  TransportFailures last_failures_;
};

/// The handshake on one route. It carries out the actions of `ClientHandshake`.
class Connector::Attempt final : public HandshakeLane {
 public:
  using State = ClientHandshake::State;
  using Event = ClientHandshake::Event;

  Attempt(Connector& connector, Candidate&& tried, std::unique_ptr<Lane>&& dialed) noexcept;

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool has_requested() const noexcept {
    return state_ == State::requested || state_ == State::requested_early;
  }
  /// Takes one step, and carries its action out. `error` says why, for an event that is a failure.
  void fire(Event event, const Error& error = {});
  /// In `choosing`: offers an upgrade if both sides can have one, and otherwise sends the REQUEST.
  void choose_lane();
  /// In `hello_sent`: sends the REQUEST without waiting for the CHALLENGE, if the lane allows that.
  void request_early();
  void send_hello();
  /// The lane will carry no more early data. It takes back what the server has not claimed.
  void end_early() noexcept;

  const Candidate candidate;
  const TimePoint start;
  bool has_early_data = false;

 private:
  void on_frame(ConstBytes frame) override;
  void on_writable() override;
  void on_failure(const Error& error) override;
  void on_upgrade_tested(const std::optional<Error>& error) override;

  [[nodiscard]] std::optional<ClientHandshake::Action> try_step(Event event);
  [[nodiscard]] bool is_on_port_transport() const;
  void note_hello_delay();
  void on_packet(ConstBytes frame);
  void on_challenge(ConstBytes locators);
  [[nodiscard]] std::optional<Error> offer_upgrade(Transport& transport);
  void on_upgrade_reply(const Upgrade& reply, ConstBytes body);
  void request_on_first_lane(const Error* why_not_upgraded);
  void send_request();
  void apply();
  void on_admission(const Admission& admission, ConstBytes answer);
  void on_accept(const Accept& accept, ConstBytes paths);
  void on_try_again(const Error& error);

  Connector& connector_;
  Wireup& wireup_;
  State state_ = State::hello_sent;
  Duration hello_delay_{};  // from the dial until the lane took the HELLO
};

}  // namespace keel::detail
