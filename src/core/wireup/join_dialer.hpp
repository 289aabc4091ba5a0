// Dials the further lanes of one bond. In an outage both sides dial every path. Otherwise only the
// client dials: the paths that are better than the primary lane's, and rails while they are wanted.
#pragma once

#include <map>

#include "core/wireup/dial_queue.hpp"
#include "core/wireup/handshake.hpp"
#include "core/wireup/worker_bond.hpp"

namespace keel::detail {

class JoinDialer : NonMovable {
 public:
  explicit JoinDialer(WorkerBond& bond) noexcept
      : bond_(bond), waiters_{Waiter(bond), Waiter(bond), Waiter(bond)} {}

  /// Starts the dials that are due, and returns when more will be. It may throw.
  [[nodiscard]] TimePoint dial(bool wants_rails, ConstBytes latest_addresses);
  /// The paths with the same ends as `lost_path` are dialled first after a reset, and else last.
  void start_outage(std::optional<PathId> lost_path, bool is_reset) noexcept;
  void end_outage() noexcept;
  void note_joined(PathId id) noexcept;
  /// A path that fails soon after it has joined is held down, for twice as long each time.
  void note_lost(PathId id) noexcept;
  void stop() noexcept;
  void stop_unanswered() noexcept;

  [[nodiscard]] std::string_view last_failure() const noexcept { return last_failure_.message; }
  void describe(std::vector<LaneInfo>& lanes) const;

 private:
  class Attempt;

  // A *round* dials all the routes of a path at once. The first on which the peer answers is kept.
  struct Path {
    TimePoint next_round;
    int rounds = 0;  // since it last had a lane
    std::optional<TimePoint> joined_at;
    Duration hold_down{};
    TimePoint held_until;
    bool has_join_port_refused = false;  // in this outage
  };
  struct Candidate {
    PathId id;
    std::uint8_t own_port = 0;  // for a path over verbs, like the next
    std::uint8_t peer_port = 0;
    bool is_rail = false;
    std::vector<JoinRoute> routes{};
  };

  class Waiter final : public DialQueue::Waiter {
   public:
    explicit Waiter(WorkerBond& bond) noexcept : bond_(bond) {}
    void on_turn() noexcept override { bond_.check(); }

   private:
    WorkerBond& bond_;
  };

  [[nodiscard]] TimePoint dial_in_outage(const Candidate& candidate, TimePoint now);
  [[nodiscard]] TimePoint dial_if_due(const Candidate& candidate, TimePoint due, DialKind kind,
                                      TimePoint now);
  [[nodiscard]] bool has_hopeful_attempt(PathId id) const noexcept;
  [[nodiscard]] bool is_in_outage() const noexcept;
  [[nodiscard]] std::vector<Candidate> list_candidates(ConstBytes latest_addresses) const;
  [[nodiscard]] Duration round_interval(const Candidate& candidate,
                                        const Path& path) const noexcept;
  void start_round(const Candidate& candidate, Path& path, DialQueue& queue);
  void on_failed(PathId id, const JoinRoute& route, const Error& error, bool is_refused) noexcept;
  template <class Predicate>
  void drop_attempts(Predicate is_dropped) noexcept;

  WorkerBond& bond_;
  std::map<PathId, Path> paths_;
  List<Attempt> attempts_;  // owned; the oldest first
  TimePoint outage_began_at_;
  std::optional<PathId> lost_path_;
  bool is_reset_ = false;
  std::array<Waiter, dial_kind_count> waiters_;
  Error last_failure_;
};

/// The handshake on one route. It carries out the actions of `ClientHandshake`, with JOIN in the
/// place of REQUEST.
class JoinDialer::Attempt final : public HandshakeLane,
                                  public ListHook<Attempt>,
                                  public DialQueue::Dial {
 public:
  using State = ClientHandshake::State;

  Attempt(JoinDialer& dialer, const Candidate& candidate, JoinRoute&& its_route,
          std::uint64_t its_round, std::unique_ptr<Lane>&& dialled) noexcept;

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool is_connected() const noexcept { return is_connected_; }
  /// Resets its lanes, since the peer may have joined one already, and retires it.
  void drop(Duration silence = {}) noexcept;
  /// Its peer's port may have gone to another program, so only an answer is a sign of life.
  void distrust() noexcept {
    if (state_ == State::hello_sent) set_sign_of_life(false);
  }

  const PathId path;
  const JoinRoute route;
  const std::uint64_t round;  // the same for all the attempts of one

 private:
  using Event = ClientHandshake::Event;

  void on_frame(ConstBytes frame) override;
  void on_writable() override;
  void on_evicted() noexcept override { drop(); }
  void on_stalled(Duration silence) override;
  void on_failure(const Error& error) override;
  void on_upgrade_tested(const std::optional<Error>& error) override;

  [[nodiscard]] bool try_step(Event event) noexcept;
  void on_packet(ConstBytes frame);
  void on_refuse(const Refuse& refuse) noexcept;
  void on_challenge();
  void drop_others_on_path() noexcept;
  void send_join();
  void on_joined(const Join& joined);
  void fail(const Error& error, bool is_refused = false, Duration silence = {}) noexcept;
  void set_sign_of_life(bool is_sign, Duration silence = {}) noexcept;

  JoinDialer& dialer_;
  WorkerBond& bond_;
  Wireup& wireup_;
  std::uint8_t own_port_;
  std::uint8_t peer_port_;
  State state_ = State::hello_sent;
  bool is_connected_ = false;
  bool is_sign_of_life_ = false;
};

template <class Predicate>
void JoinDialer::drop_attempts(Predicate is_dropped) noexcept {
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    Attempt& attempt = *next++;
    if (is_dropped(attempt)) attempt.drop();
  }
}

}  // namespace keel::detail
