// An endpoint as its worker holds it: how it is being connected, its place among the endpoints to
// the same remote worker, and what still refers to it.
#pragma once

#include <memory>

#include "core/endpoint/endpoint.hpp"
#include "core/wireup/address_table.hpp"

namespace keel::detail {

class Wireup;

class WorkerEndpoint final : public EndpointImpl, public ListHook<RemoteWorker> {
 public:
  WorkerEndpoint(Endpoint own_id, Wireup& owner, std::uint64_t own_epoch) noexcept;
  ~WorkerEndpoint();

  [[nodiscard]] std::uint64_t epoch() const noexcept { return epoch_; }
  [[nodiscard]] std::uint64_t peer_epoch() const noexcept { return peer_epoch_; }
  /// Null if it came by a listener.
  [[nodiscard]] RemoteWorker* remote() const noexcept { return remote_; }
  [[nodiscard]] std::uint64_t initial_credit() noexcept {
    return protocols().eager_receiver.initial_credit();
  }
  /// Whether the peer has said that it has ended this endpoint.
  [[nodiscard]] bool is_given_up() const noexcept { return given_up_timer_.running(); }

  void set_hold(Hold hold) noexcept { hold_ = hold; }
  void set_remote_name(std::string_view name) { remote_name_ = name; }
  /// Makes it the endpoint that the address table gives for that worker.
  void attach(const Token& incarnation);
  /// The connector lasts until the endpoint opens or ends.
  Connector& make_connector();
  /// Null unless it is connecting to its peer.
  [[nodiscard]] Connector* connector() const noexcept { return connector_.get(); }
  /// Runs `prepare` for an endpoint that the program does not know yet. If that runs out of memory,
  /// the endpoint is released before the exception goes on.
  template <class Prepare>
  void prepare_or_release(Prepare prepare) {
    try {
      prepare();
    } catch (const std::bad_alloc&) {
      release({Status::aborted, "there was no memory to set it up"});
      throw;
    }
  }
  /// Ends it with no report to the program.
  void release(Cause cause) noexcept {
    hold_ = Hold::released;
    end(cause);
  }
  [[nodiscard]] bool try_open_early() override;
  /// Once its own early data is revoked: whether the peer has claimed any.
  [[nodiscard]] bool was_early_data_claimed() const noexcept;
  /// While it connects: delivers an EARLY that has come on a crossing lane, from the peer's
  /// endpoint of `epoch`. Once it has claimed one, it must open with that endpoint and no other.
  void on_crossing_early(ConstBytes frame, Lane& lane, std::uint64_t epoch);
  [[nodiscard]] bool has_early_data_of(std::uint64_t epoch) const noexcept {
    return peer_epoch_ == epoch;
  }
  /// The handshake is over. The endpoint becomes the newest open one to its remote worker.
  /// `needs_early_data` if the peer's endpoint counts on this one having claimed some of its own.
  void open(Opening opening, bool needs_early_data = false) noexcept;
  /// The peer has ended this endpoint. It delivers what has arrived, and fails once it is silent.
  void drain_and_end() noexcept;

  /// Destroys it if it has ended, unless the caller, the address table or a message refers to it,
  /// or its end has yet to be reported.
  void free_if_unused() override;

 private:
  bool take_turn() override;
  void run_handler() override;
  [[nodiscard]] bool is_known_to_peer() const noexcept override;
  void on_input_ended() noexcept override;
  void on_failed() noexcept override;
  void report_disconnect() noexcept override;

  void drop_connector() noexcept;
  void start_drain_tick() noexcept;
  void on_drain_tick();

  Wireup& wireup_;
  RemoteWorker* remote_ = nullptr;
  std::uint64_t epoch_;
  std::uint64_t peer_epoch_ = 0;  // of the peer's endpoint, from the first claim or the opening on
  bool was_early_data_claimed_ = false;  // kept from the opening on, for an ACCEPT that is repeated
  std::unique_ptr<Connector> connector_;
  Timer given_up_timer_;
};

}  // namespace keel::detail
