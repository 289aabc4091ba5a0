// The client's side of the handshake. It tries the transports in order and one transport's routes
// side by side, and asks for the connection on the first lane where the right worker answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/list.hpp"
#include "base/timers.hpp"
#include "core/wireup/address.hpp"
#include "core/wireup/connect_queue.hpp"
#include "core/wireup/handshake.hpp"

namespace keel::detail {

class WorkerImpl;
struct EndpointImpl;

/// It ends by opening or failing its connection, which then stops and retires it. Once it has
/// started, running out of memory fails the connection.
class Connector final : public Retirable, public ListHook<Connector> {
 public:
  explicit Connector(EndpointImpl& endpoint);
  ~Connector() override;

  /// Adds the routes of a worker's address, ahead of those of the same transport that it has.
  void add_routes(const UnpackedAddress& address);
  /// Starts on those routes, once no older endpoint with that worker is in the way.
  void dial_worker() noexcept;
  /// An older endpoint with that worker may have stopped being in the way.
  void resume() noexcept;
  /// `add_routes`, after `dial_worker`.
  void try_also(const UnpackedAddress& address) noexcept;

  /// It waits if many are connecting to the same listener already.
  /// Returns an error, and leaves the connection alone, if `host_port` is malformed.
  [[nodiscard]] std::optional<Error> dial_listener(std::string_view host_port,
                                                   const ConnectOptions& options);

  [[nodiscard]] EndpointImpl& endpoint() const noexcept { return endpoint_; }
  /// Whether the server may accept at any moment.
  [[nodiscard]] bool has_requested() const noexcept { return requested_ != nullptr; }
  /// Tells the server that the request, if there is one, is no longer meant.
  void withdraw();
  void stop();

 private:
  class Attempt;
  struct Candidate {
    Transport* transport;
    Route route;
  };

  template <class Call>
  void fail_if_out_of_memory(Call call) noexcept;
  [[nodiscard]] bool is_for_this_worker() const noexcept;
  void connect_self();
  [[nodiscard]] std::vector<Candidate> candidates_for(const std::vector<Locator>& locators);
  void on_resolved(const Result<std::vector<Route>>& routes);
  void start_waiting_dialers(std::size_t most_under_way);
  void leave_queue();
  void try_next();
  void try_next_or_fail() noexcept;
  void try_next_in(Duration delay);
  [[nodiscard]] bool start_attempt(const Candidate& candidate);
  void drop(Attempt& attempt);
  void keep_only(Attempt* attempt);
  void drop_standby() noexcept;
  void note_failure(std::string_view transport, std::string_view where, const Error& error);
  void on_lane_failed(Attempt& attempt, const Error& error);
  void on_attempt_failed(Attempt& attempt, const Error& error);
  void redial(Attempt& attempt, const Error& error);

  void on_frame(Attempt& attempt, ConstBytes frame);
  void on_challenge(Attempt& attempt, ConstBytes locators);
  [[nodiscard]] bool move_to_better_transport(Attempt& attempt, ConstBytes locators);
  void on_upgrade(Attempt& attempt, const Upgrade& answer, ConstBytes body);
  void stay_on_port(Attempt& attempt, const Error& why);
  void request(Attempt& attempt);
  void on_accept(Attempt& attempt, const Accept& accept);
  void on_refuse(Attempt& attempt, const Refuse& refuse);

  EndpointImpl& endpoint_;
  WorkerImpl& worker_;
  Identity server_;  // a listener's incarnation is known once it has introduced itself
  std::uint64_t listener_id_ = 0;
  Bytes greeting_;
  std::vector<Locator> locators_;                 // of the last address whose routes were added
  bool awaits_turn_ = false;                      // behind an older endpoint with the same worker
  std::optional<ConnectQueues::iterator> queue_;  // a listener's, once its name is resolved

  std::unique_ptr<Lookup> lookup_;
  std::vector<Candidate> candidates_;  // not yet tried, the next one first
  std::vector<std::unique_ptr<Attempt>> attempts_;
  // The lane to a listener, while a better transport is tried. Behind a load balancer, a new one
  // might lead to another server.
  std::unique_ptr<Attempt> standby_;
  Attempt* requested_ = nullptr;
  Timer next_try_;
  int redials_ = 0;
  int hangup_cost_ = 0;  // of the hang-ups since the server last said to try again
  Error failure_{Status::unreachable, {}};
  std::map<std::string_view, std::string> last_failures_;  // by the transport's name
};

}  // namespace keel::detail
