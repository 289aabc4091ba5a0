// The server's side of the handshake: the worker's address, its listeners, and who gets in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/id_map.hpp"
#include "core/address.hpp"
#include "core/handshake.hpp"

namespace keel::detail {

class Engine;
struct Connection;

class Admission : Pinned {
 public:
  Admission(Engine& engine, std::uint32_t salt);
  ~Admission();

  /// Opens the worker's own sockets on the first call.
  Result<Address> address();
  Result<Address> short_address();

  Result<Listener> listen(std::string_view host_port, AcceptHandler handler,
                          const ListenOptions& options);
  Result<std::uint16_t> port(Listener id) const;
  Status close(Listener id);
  void close_all();

  /// That worker's endpoint with this epoch is open, so its requests up to there are withdrawn.
  void note_opened(const Token& incarnation, std::uint64_t peer_epoch);
  /// Decides again on the requests that were waiting for one of this worker's own dialers.
  void reconsider_parked();
  [[nodiscard]] std::size_t pending_count() const noexcept {
    return unproven_.size() + parked_.size();
  }

 private:
  class Visitor;
  using Visitors = std::list<std::unique_ptr<Visitor>>;

  struct Door {
    explicit Door(Listener own_id) : id(own_id) {}

    Listener id;
    std::unique_ptr<Port> port;
    std::unique_ptr<RetirableValue<AcceptHandler>> handler;
    Token secret{};
    Bytes better_locators;
  };

  Result<std::vector<Locator>> serve(const Transport* stop_at);
  void on_lane(std::unique_ptr<Lane> lane, const Transport& transport, Listener door);
  void on_hello(Visitor& visitor, ConstBytes frame);
  void on_upgrade(Visitor& visitor, const Upgrade& offer, ConstBytes card);
  void on_request(Visitor& visitor, ConstBytes frame);
  void admit_client(Visitor& visitor, const Door& door, ConstBytes greeting);
  void admit_worker(Visitor& visitor);
  void accept(Visitor& visitor, Connection& connection);
  void refuse(Visitor& visitor, Refusal reason);
  void turn_away(Visitor& visitor, std::optional<Refusal> reason);
  void drop(Visitor& visitor);

  Engine& engine_;
  std::vector<Locator> locators_;  // of the transports that are serving
  IdMap<Door, Listener> doors_;
  Visitors unproven_;  // the oldest first
  Visitors parked_;
};

}  // namespace keel::detail
