// Applies the settings tcp_interfaces, tcp_ports and tcp_advertise.
#include "transports/tcp/worker_port.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "transports/tcp/ranking.hpp"

namespace keel::detail::tcp {
namespace {

Error bad_advertisement(const std::string& host, std::string_view why) {
  return make_error(Status::invalid_argument,
                    "the setting tcp_advertise (KEEL_TCP_ADVERTISE) names '{}', but {}", host, why);
}

// A port of zero stands for the worker's own.
Result<std::vector<Address>> resolve_advertised(const std::vector<OuterAddress>& setting) {
  std::vector<Address> addresses;
  for (const auto& [host, port] : setting) {
    const std::optional<Address> numeric = parse_ip(host, port);
    const auto found = numeric ? std::vector{*numeric} : resolve_name(host, port);
    if (found.status() == Status::limit_reached) return found.error();
    if (!found) return bad_advertisement(host, found.error().message);
    if (std::ranges::none_of(found.value(), &Address::is_offerable)) {
      return bad_advertisement(host, "no peer can connect to such an address");
    }
    for (const Address& each : found.value()) {
      if (each.is_offerable() && std::ranges::count(addresses, each) == 0)
        addresses.push_back(each);
    }
  }
  return addresses;
}

bool has_ip(std::span<const Address> addresses, const Address& wanted) {
  return std::ranges::any_of(addresses, [&](const Address& each) { return each.same_ip(wanted); });
}

}  // namespace

Result<Bytes> WorkerPort::serve(LaneAcceptor take_lane) {
  const auto host = describe_host();
  if (!host) return host.error();
  const auto present = select_addresses(host.value(), config_.tcp_interfaces);
  if (!present) return present.error();
  if (!acceptor_) {
    if (auto error = open(present.value(), std::move(take_lane))) return *error;
  } else if (!config_.tcp_interfaces.empty()) {
    follow_interfaces(present.value());
  }
  const Ranking own =
      rank_addresses(reachable(present.value()), host.value(), read_topology(host.value()));
  if (own.addresses.empty()) {
    return make_error(Status::system_error,
                      "cannot use TCP: port {} is open on none of this host's present addresses",
                      acceptor_->number());
  }
  Locator locator{host->identity, advertised_, advertised_.size(),
                  advertised_.size() + own.likely_count};
  locator.addresses.insert(locator.addresses.end(), own.addresses.begin(), own.addresses.end());
  latest_ = std::move(locator);
  const Locator kept = fit_locator(latest_);
  warn_of_omissions("address", kept);
  return pack_locator(kept);
}

Bytes WorkerPort::shorten(std::size_t room_bytes) const {
  if (latest_.addresses.empty()) return {};
  Bytes packed = pack_short_locator(latest_, room_bytes);
  const auto kept = parse_short_locator(packed, {});
  warn_of_omissions("short address", kept ? kept.value() : Locator());
  return packed;
}

std::optional<Error> WorkerPort::open(std::span<const Address> addresses, LaneAcceptor take_lane) {
  auto advertised = resolve_advertised(config_.tcp_advertise);
  if (!advertised) return advertised.error();
  if (config_.tcp_interfaces.empty()) addresses = {};
  auto binding = listen_in_range(addresses, config_.tcp_ports);
  if (!binding) return binding.error();
  auto acceptor = std::make_unique<Acceptor>(commons_, all_pending_, std::move(take_lane));
  if (auto error = acceptor->add(std::move(binding).value())) return error;
  acceptor_ = std::move(acceptor);
  advertised_ = std::move(advertised).value();
  for (Address& each : advertised_) {
    if (each.port == 0) each.port = acceptor_->number();
  }
  return std::nullopt;
}

// The sockets are bound to single addresses, so they must come and go with them.
void WorkerPort::follow_interfaces(std::span<const Address> addresses) {
  acceptor_->keep_only(addresses);
  const std::vector<Address> bound = acceptor_->addresses();
  for (const Address& address : addresses) {
    if (has_ip(bound, address)) continue;
    auto binding = listen_on(std::span(&address, 1), acceptor_->number());
    const auto error = binding ? acceptor_->add(std::move(binding).value()) : binding.error();
    if (!error) continue;
    warn_once(config_.log_level,
              "a worker's address omits a new address of this host: " + error->message);
  }
}

// Those of `addresses` at which the port is open, each with that port.
std::vector<Address> WorkerPort::reachable(std::vector<Address> addresses) const {
  const std::vector<Address> bound = acceptor_->addresses();
  std::erase_if(addresses, [&](const Address& each) {
    if (!config_.tcp_interfaces.empty()) return !has_ip(bound, each);
    return each.family == Family::v6 && bound.front().family == Family::v4;
  });
  for (Address& address : addresses) address.port = acceptor_->number();
  return addresses;
}

// The text has no port, so that all workers of a process share one warning.
void WorkerPort::warn_of_omissions(std::string_view form, const Locator& kept) const {
  constexpr std::size_t most_named = 8;
  std::size_t count = 0;
  std::string names;
  for (const Address& each : latest_.addresses) {
    if (each.is_loopback() || has_ip(kept.addresses, each) || ++count > most_named) continue;
    const std::string text = to_string(each);
    names += (count == 1 ? "" : ", ") + text.substr(0, text.rfind(':'));
  }
  if (count == 0) return;
  warn_once(config_.log_level,
            fmt::format("a worker's {} has no room for {} of this host's IP addresses, which are "
                        "left out ({}{}); if peers need one of them, name its interface in the "
                        "setting tcp_interfaces, or give fewer in tcp_advertise",
                        form, count, names, count > most_named ? ", ..." : ""));
}

}  // namespace keel::detail::tcp
