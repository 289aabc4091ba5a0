// What the workers of one context share within one process. Any thread may use it.
#pragma once

#include <mutex>
#include <optional>

#include "base/id_map.hpp"
#include "core/wireup/handshake.hpp"
#include "mem/context_regions.hpp"

namespace keel::detail {

/// A client of a deferred listener, from its APPLY until the program answers.
struct WaitingClient {
  std::unique_ptr<DetachedLane> connection;
  Transcript transcript;
  Token secret{};  // of the listener
  std::string remote;
};

class ConnectionRequests : NonMovable {
 public:
  explicit ConnectionRequests(std::uint32_t salt) : entries_(salt) {}

  /// Makes a request, and only then has `make_client` give its client. It gives `none` if `limit`
  /// clients are waiting already. If it throws, there is no request.
  template <class MakeClient>
  [[nodiscard]] ConnectionRequest add(std::size_t limit, MakeClient make_client) {
    const std::lock_guard lock(mutex_);
    Entry* entry = entries_.size() < limit ? entries_.create() : nullptr;
    if (entry == nullptr) return ConnectionRequest::none;
    try {
      entry->client = make_client();
    } catch (...) {
      entries_.destroy(*entry);
      throw;
    }
    return entry->id;
  }
  /// Ends the request. Nothing if it has been taken already.
  [[nodiscard]] std::optional<WaitingClient> take(ConnectionRequest id) noexcept {
    const std::lock_guard lock(mutex_);
    Entry* entry = entries_.find(id);
    if (entry == nullptr) return std::nullopt;
    std::optional client(std::move(entry->client));
    entries_.destroy(*entry);
    return client;
  }

 private:
  struct Entry {
    explicit Entry(ConnectionRequest own_id) noexcept : id(own_id) {}

    ConnectionRequest id;
    WaitingClient client;
  };

  std::mutex mutex_;
  IdMap<Entry, ConnectionRequest> entries_;
};

struct ContextState {
  /// `secret` is random. `shares_memory` if peers on this host are to map the context's regions.
  ContextState(const Token& secret, bool shares_memory)
      : regions(secret, shares_memory), connection_requests(salt_of(regions.incarnation())) {}

  ContextRegions regions;
  ConnectionRequests connection_requests;

 private:
  static std::uint32_t salt_of(const Token& incarnation) noexcept {
    std::uint32_t salt = 0;
    (void)Reader(incarnation).read(salt);
    return salt;
  }
};

}  // namespace keel::detail
