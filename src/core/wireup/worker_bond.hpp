// A bond as its worker holds it: how it is found and proved, and when it gives its peer up. It
// carries out the actions of `BondHealth`.
#pragma once

#include <boost/intrusive/set.hpp>
#include <memory>

#include "core/bond/bond.hpp"
#include "core/wireup/address.hpp"
#include "proto/link/bond_health.hpp"

namespace keel::detail {

class JoinDialer;
class Wireup;

/// What a REQUEST's nonce gives both sides of a bond.
struct BondKeys {
  BondKeys(const Token& endpoint_secret, const Token& nonce, bool is_client);

  /// The two sides' IDs differ in one bit, since a worker may connect to its own listener.
  [[nodiscard]] Token peer_id() const noexcept;

  Token id;
  Token secret;
};

using BondTableHook = boost::intrusive::set_base_hook<boost::intrusive::optimize_size<true>>;

class WorkerBond final : public Bond, public BondTableHook {
 public:
  /// What the handshake on the first lane has said.
  struct Terms {
    Token peer_incarnation;
    BondOffer peer_offer;
    ConstBytes peer_paths;
    std::uint64_t serial;         // of the lane
    bool is_upgraded;             // the lane is one over verbs
    bool is_handed_over = false;  // the port that this side has dialled is another worker's
  };
  /// What the server has put into its ACCEPT, in case it must repeat that.
  struct Accepted {
    Endpoint endpoint = Endpoint::none;
    std::uint64_t budget_bytes = 0;
  };

  /// The client is the side that has dialled the first lane.
  WorkerBond(Wireup& wireup, const BondKeys& own_keys, bool is_client) noexcept;
  ~WorkerBond() override;

  /// Lets the peer find it. Until `open`, the peer is told to try again.
  void publish() noexcept;
  /// Does all of `open` that needs memory. The server's first lane gets `handshake_reply_bytes` of
  /// room.
  void prepare(Lane& lane, const Terms& terms, std::size_t handshake_reply_bytes);
  /// Takes the lane that `prepare` was given.
  void open(std::unique_ptr<Lane> lane, ConstBytes handshake_reply) noexcept;

  /// Whether the client may have missed the ACCEPT, and so may repeat its REQUEST on that lane.
  [[nodiscard]] bool may_reopen(const LaneId& name) const noexcept;
  /// Starts both flows again, on the lane of a repeated REQUEST. It may throw before it takes that.
  void reopen(std::unique_ptr<Lane>&& lane, const LaneId& name, Bytes handshake_reply);

  /// Whether the peer may join such a lane.
  [[nodiscard]] bool may_join(const LaneId& name, bool is_upgraded) const noexcept;
  /// Takes a lane that has been proved. It may throw before it takes the lane.
  void join(std::unique_ptr<Lane>&& lane, const LaneId& name, std::uint64_t peer_received,
            Bytes handshake_reply);

  /// Whether a HELLO with that serial is newer than each lane that the peer has joined.
  [[nodiscard]] bool is_fresh(std::uint64_t serial) const noexcept { return serial > peer_serial_; }

  /// The peer has sent a fresh HELLO, which is a sign of life. True if there is no other.
  [[nodiscard]] bool add_incoming_join() noexcept;
  /// The connection had been dead for `silence` when it was given up.
  void remove_incoming_join(Duration silence) noexcept;

  [[nodiscard]] BondHealth::State state() const noexcept { return state_; }
  using Bond::received;
  void linger(std::unique_ptr<Lane> self) noexcept override;
  [[nodiscard]] std::vector<LaneInfo> describe_lanes() const override;
  void close() override;

  const BondKeys keys;
  Accepted accepted;

 private:
  friend class Bond;  // for `start_background_timer`
  friend class JoinDialer;
  using State = BondHealth::State;
  using Event = BondHealth::Event;
  struct Recovery;

  void on_lane_lost(const Member& member, bool was_in_use, const Error& error,
                    const LaneEnd& end) override;
  void on_lane_changed(Duration silence) override;
  void on_ack() override;
  void on_streaming() noexcept override;

  // For the dialer.

  /// A join that has connected, and only waits for a program to call `progress`, is a *sign of
  /// life*: it proves that the peer is alive. `peer_timeout` is paused while there is one.
  void pause_peer_timeout() noexcept;
  void resume_peer_timeout(Duration silence) noexcept;
  [[nodiscard]] bool awaits_clients_join() const noexcept {
    return !is_client_ && incoming_joins_ != 0 && !peer_paths_.has_other_links;
  }
  void on_peer_ended(const Error& error) noexcept;
  void on_refused(const Error& error, bool awaits_others) noexcept;
  [[nodiscard]] Hello make_hello(std::uint64_t serial);

  [[nodiscard]] bool is_published() const noexcept { return BondTableHook::is_linked(); }
  [[nodiscard]] bool try_start_recovery() noexcept;
  Recovery& ensure_recovery();
  [[nodiscard]] bool is_open() const noexcept {
    return state_ == State::connected || state_ == State::reconnecting;
  }
  /// Whether its endpoint has closed, and it owns itself.
  [[nodiscard]] bool is_lingering() const noexcept;
  void configure(Lane& lane, bool has_dialled);
  void after_join(const LaneId& name, ConstBytes addresses) noexcept;
  void update_health(const LaneEnd& end) noexcept;
  void fire(Event event, const LaneEnd& end = {}) noexcept;
  void start_outage(const LaneEnd& end) noexcept;
  void count_recovery() noexcept;
  void give_up() noexcept;
  void check_soon() noexcept { start_background_timer<&WorkerBond::check>(timer_, {}, *this); }
  void check() noexcept;
  [[nodiscard]] bool is_dormant(TimePoint now) noexcept;
  [[nodiscard]] TimePoint check_outage(TimePoint now) noexcept;
  [[nodiscard]] TimePoint retire_spare_lanes(TimePoint now) noexcept;

  Wireup& wireup_;
  State state_ = State::opening;
  const bool is_client_;
  bool is_upgraded_ = false;
  std::uint8_t peer_rdma_ports_ = 0;
  std::uint32_t timeout_pauses_ = 0;
  std::uint32_t incoming_joins_ = 0;
  std::uint64_t own_serial_ = 0;   // of the last lane that this side has dialled
  std::uint64_t peer_serial_ = 0;  // of the last that the peer has joined
  Token peer_incarnation_{};
  PeerPaths peer_paths_;
  std::unique_ptr<Member> first_;       // from `prepare` to `open`
  std::unique_ptr<Recovery> recovery_;  // once it has lost a lane, needed more, or begun to linger
  Timer timer_;
};

/// A worker's bonds, by their IDs.
class BondTable : NonMovable {
 public:
  [[nodiscard]] WorkerBond* find(const Token& id) noexcept {
    const auto found = bonds_.find(id);
    return found == bonds_.end() ? nullptr : &*found;
  }
  /// After the endpoints have ended, this closes the bonds that linger.
  void close_all() {
    while (!bonds_.empty()) bonds_.begin()->close();
  }

 private:
  friend class WorkerBond;
  struct IdOf {
    using type = Token;  // NOLINT(readability-identifier-naming): Boost's name
    const Token& operator()(const WorkerBond& bond) const noexcept { return bond.keys.id; }
  };

  boost::intrusive::set<WorkerBond, boost::intrusive::key_of_value<IdOf>> bonds_;
};

}  // namespace keel::detail
