// The workload of byte streams. It checks that what each stream delivers is the start of what one
// endpoint of the peer's has sent on it, so that no byte is lost, repeated or reordered.
#pragma once

#include <deque>
#include <vector>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {

class StreamWorkload final : public Workload {
 public:
  struct Send {
    Operation* operation;
    StreamNumber stream;
    bool has_arrived = false;  // as a flush has confirmed
  };

  explicit StreamWorkload(Run& run);

  /// The sends of this round that have been posted on `ep`.
  [[nodiscard]] std::vector<Send*> sent_on(const EndpointRecord& ep);

  std::vector<Action> actions() override;
  void set_up(Actor& actor) override;
  void begin() override { is_draining_ = false; }
  void stop_faults() override;
  void check_waiting() override;
  void drain(Actor& actor) override;
  void cancel_pending() override;
  void verify() override;

 private:
  struct Receive {
    Operation* operation;
    StreamNumber stream;
    Bytes bytes{};
  };
  /// One direction of one stream, as one of its ends has seen it.
  struct Flow {
    EndpointRecord* ep;
    StreamNumber stream;
    Bytes bytes{};
    std::size_t confirmed_bytes = 0;  // that the sender has been told have arrived
  };

  static Flow& flow_of(std::deque<Flow>& flows, EndpointRecord& ep, StreamNumber stream);
  [[nodiscard]] static bool may_come_from(const Flow& received, const Flow& sent);

  void send(Actor& actor);
  void receive(Actor& actor, const TargetRef& source, std::size_t room_bytes,
               const StreamOptions& options);
  void on_received(Receive& receive, bool waits_for_all);
  void on_readable(Actor& actor, Endpoint endpoint, StreamNumber stream);
  void receive_unread(const Flow& flow);
  [[nodiscard]] std::deque<Flow> sent_flows() const;
  void check_confirmed(const Flow& sent);

  unsigned weight_factor_;
  bool may_flood_;
  bool has_flooded_ = false;
  bool is_draining_ = false;
  TimePoint drained_at_ = never;
  std::deque<Send> sends_;
  std::deque<Receive> receives_;
  std::deque<Flow> received_;
};

}  // namespace keel::detail::sim
