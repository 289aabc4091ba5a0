// The half of a lane that reads, writes and updates the peer's memory.
//
// A denied access puts both ends of a queue pair into error. So each direction has a pair of its
// own, apart from the messages: it is replaced, and what was flushed behind the denial is posted
// again. None of that has reached the peer's memory.
#pragma once

#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "transports/ib/queue_pair.hpp"
#include "transports/ib/work.hpp"

namespace keel::detail::ib {

class RmaQp final : Handler, NonMovable {
 public:
  /// The most completions that it can have under way.
  static constexpr int depth = 64;
  /// Sends a renewal to the peer's mover.
  using Courier = std::function<void(const Renewal&)>;

  RmaQp(Interface& iface, Member& lane, Courier courier);
  ~RmaQp() { close(); }

  [[nodiscard]] std::optional<Error> open(ibv_cq* completions, const PortState& port);
  void meet(const Path& path, const QpAddress& peer) noexcept;
  // Like `QueuePair::connect`.
  [[nodiscard]] std::optional<Error> connect_outgoing(const QpAddress& peer) noexcept {
    return outgoing_.connect(path_, peer.incoming);
  }
  [[nodiscard]] std::optional<Error> connect_incoming(const QpAddress& peer) noexcept {
    return incoming_.connect(path_, peer.outgoing);
  }
  void fill(QpAddress& card) const;
  void on_renewal(const Renewal& renewal);

  // As in `Lane`.
  [[nodiscard]] bool reaches(const Rkey& remote) const { return remote && remote != denied_; }
  [[nodiscard]] bool try_write(const Rkey& remote, std::uint64_t offset, ConstBytes data);
  void start(const Transfer& transfer, const Cursor& local);
  /// Reads a packet of the largest size, which shows that the path works. `on_writable` follows.
  void try_path();

  /// Posts what has been waiting for room or for slots.
  void pump();
  /// Returns for how many ticks the peer's device has not answered.
  [[nodiscard]] int on_tick() { return state_ == State::ready ? outgoing_.count_silence() : 0; }
  /// The fence, for both directions.
  void close() noexcept;

 private:
  enum class State : std::uint8_t { unconnected, ready, renewing, broken };

  // Its faults are the peer's to notice, whose accesses it serves.
  struct Responder final : Handler {
    bool on_completion(const ibv_wc& /*completion*/) override { return false; }
    void on_fault(ibv_event_type /*event*/) override {}
  };

  [[nodiscard]] std::optional<Error> create_outgoing();
  [[nodiscard]] std::optional<Error> create_incoming();
  bool on_completion(const ibv_wc& completion) override;
  void on_fault(ibv_event_type event) override;
  void post_works();
  [[nodiscard]] bool must_wait_for_reads(const Work& work) noexcept;
  void finish_front();
  void on_error(const ibv_wc& completion);
  void renew(bool is_guess);
  void deny(Rkey key);
  [[nodiscard]] bool report();
  void fail(const Fault& fault);

  Interface& iface_;
  Member& lane_;
  Courier courier_;
  State state_ = State::unconnected;
  ibv_cq* completions_ = nullptr;
  Path path_;
  Rkey peer_page_;
  Rkey denied_;
  std::size_t most_work_bytes_ = 0;
  std::list<Job> waiting_;  // the first may be partly cut into works
  std::list<Job> under_way_;
  // A process that exits may lose its regions before its queue pairs. So a denial is reported only
  // once the peer has shown, by its part of the renewal, that it lives.
  std::list<Job> denied_jobs_;
  std::list<Job> ended_;
  boost::circular_buffer<Work> works_;
  std::size_t posted_count_ = 0;       // at the front of `works_`
  std::uint64_t last_reader_ = 0;      // the transfer whose read nothing has waited for yet
  std::uint64_t removals_before_ = 0;  // of regions, when `incoming_` was made
  Responder responder_;
  QueuePair outgoing_;
  QueuePair incoming_;
};

}  // namespace keel::detail::ib
