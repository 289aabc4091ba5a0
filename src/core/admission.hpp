// The server's side of the handshake: the worker's address, its listeners, and who gets in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/id_map.hpp"
#include "core/address.hpp"
#include "core/handshake.hpp"
#include "core/handshake_time_limit.hpp"
#include "core/pending_pool.hpp"

namespace keel::detail {

class Engine;
struct Connection;
struct Remote;

class Admission : Pinned {
 public:
  Admission(Engine& engine, std::uint32_t salt);
  ~Admission();

  /// Opens the worker's own sockets on the first call. Each call gives the present locators.
  Result<Address> address();
  Result<Address> short_address();

  Result<Listener> listen(std::string_view host_port, AcceptHandler handler,
                          const ListenOptions& options);
  Result<std::uint16_t> port(Listener id) const;
  Status close(Listener id);
  void close_all();

  /// That worker's endpoint with this epoch is open, so its requests up to there are withdrawn.
  void note_opened(const Token& incarnation, std::uint64_t peer_epoch) noexcept;
  /// Decides again, in the next poll, on a request of that worker's that waits for an endpoint.
  void resume_parked(const Token& incarnation) noexcept;
  [[nodiscard]] std::size_t pending_count() const noexcept { return visitors_.size(); }

 private:
  class Visitor;
  using VisitorsByWorker = std::multimap<Token, Visitor*>;

  struct Door {
    explicit Door(Listener own_id) : id(own_id) {}

    Listener id;
    std::unique_ptr<Port> port;
    std::unique_ptr<RetirableValue<AcceptHandler>> handler;
    Token secret{};
    Bytes better_locators;
  };

  Result<std::vector<Locator>> serve(const Transport* stop_at);
  template <class Call>
  void refuse_if_out_of_memory(Visitor& visitor, Call call) noexcept;
  void on_lane(std::unique_ptr<Lane> lane, const Transport& transport, Listener door) noexcept;
  void on_timer(Visitor& visitor) noexcept;
  void on_hello(Visitor& visitor, ConstBytes frame);
  void on_upgrade(Visitor& visitor, const Upgrade& offer, ConstBytes card);
  void on_request(Visitor& visitor, ConstBytes frame);
  void admit_client(Visitor& visitor, const Door& door, ConstBytes greeting);
  void admit_worker(Visitor& visitor);
  [[nodiscard]] bool is_stale(const Visitor& visitor, const Remote* remote);
  void park(Visitor& visitor) noexcept;
  void accept(Visitor& visitor, Connection& connection) noexcept;
  void refuse(Visitor& visitor, Refusal reason) noexcept;
  void turn_away(Visitor& visitor, std::optional<Refusal> reason) noexcept;
  void evict(Visitor& visitor) noexcept;
  void drop(Visitor& visitor) noexcept;

  Engine& engine_;
  IdMap<Door, Listener> doors_;
  PendingPool<Visitor> visitors_;
  VisitorsByWorker by_worker_;  // those that have come by address, by their incarnations
  HandshakeTimeLimit time_limit_;
};

}  // namespace keel::detail
