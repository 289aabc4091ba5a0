// The shared-memory transport. Its locator is the random part of a Unix socket's name.
#include "transports/shm/transport.hpp"

#include <utility>

#include "base/crypto.hpp"
#include "base/error.hpp"
#include "transports/shm/acceptor.hpp"
#include "transports/shm/barrier.hpp"
#include "transports/shm/lane.hpp"

namespace keel::detail::shm {
namespace {

// A name need only differ from the others on this host, and a short address leaves out its zeros.
constexpr std::size_t random_name_bytes = 8;

Result<SocketName> parse_locator(ConstBytes locator) {
  Token token{};
  if (Reader(locator).read_last(token)) return SocketName(token);
  return make_error(Status::invalid_argument,
                    "the address is damaged: its shared-memory part has {} bytes, not {}",
                    locator.size(), sizeof token);
}

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(Reactor& reactor) : iface_{reactor} {}

  [[nodiscard]] TransportId id() const override { return TransportId::shm; }
  [[nodiscard]] std::string_view name() const override { return "shm"; }
  [[nodiscard]] TransportCapabilities capabilities() const override {
    return {.shares_memory = true, .has_early_data = true};
  }

  Result<Bytes> serve(LaneAcceptor deliver) override {
    if (!acceptor_) {
      prepare();
      fill_random(std::span(locator_).first(random_name_bytes));
      auto acceptor = std::make_unique<Acceptor>(iface_, std::move(deliver));
      if (auto error = acceptor->listen(SocketName(locator_))) return *error;
      acceptor_ = std::move(acceptor);
    }
    return Bytes(locator_.begin(), locator_.end());
  }

  Result<std::vector<Route>> routes(ConstBytes locator) override {
    const Result<SocketName> socket = parse_locator(locator);
    if (!socket) return socket.error();
    return std::vector<Route>{{Bytes(locator.begin(), locator.end()), "shm " + socket->text()}};
  }

  [[nodiscard]] Bytes shorten(ConstBytes locator, std::size_t room_bytes) const override {
    return Transport::shorten(locator.first(random_name_bytes), room_bytes);
  }

  Result<std::vector<Route>> routes_from_short(ConstBytes locator) override {
    Bytes whole(locator.begin(), locator.end());
    whole.resize(whole.size() + sizeof(Token) - random_name_bytes);
    return routes(whole);
  }

  Result<std::unique_ptr<Lane>> connect(const Route& route) override {
    const Result<SocketName> socket = parse_locator(route.target);
    if (!socket) return socket.error();
    prepare();
    return or_out_of_memory([&]() -> Result<std::unique_ptr<Lane>> {
      auto lane = std::make_unique<ShmLane>(iface_);
      lane->dial(socket.value());
      return std::unique_ptr<Lane>(std::move(lane));
    });
  }

  void quiesce_stores() noexcept override {
    const std::lock_guard lock(iface_.quiescers_mutex);
    StoreQuiescer::quiesce_all(iface_.quiescers);
  }

 private:
  void prepare() {
    if (!std::exchange(is_prepared_, true)) iface_.doorbells.has_barriers = register_for_barriers();
  }

  Interface iface_;
  bool is_prepared_ = false;
  Token locator_{};
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Reactor& reactor) {
  return std::make_unique<ShmTransport>(reactor);
}

}  // namespace keel::detail::shm
