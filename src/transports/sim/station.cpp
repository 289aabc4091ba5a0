// Accepts and delivers whatever is due at a simulated process.
#include "transports/sim/station.hpp"

#include <algorithm>

#include "util/scope.hpp"

namespace keel::detail::sim {
namespace {

// Always the same, so that a restarted worker is found where the old one was.
constexpr std::uint16_t first_free_port = 49152;

}  // namespace

class Station::OpenPort final : public Port {
 public:
  OpenPort(Station& station, std::uint16_t number, LaneAcceptor acceptor)
      : station_(station), number_(number), acceptor_(std::move(acceptor)) {
    station_.ports_.push_back(this);
  }
  ~OpenPort() override { close(); }

  [[nodiscard]] std::uint16_t number() const override { return number_; }
  void accept(std::unique_ptr<Lane> lane) const { acceptor_(std::move(lane)); }

  void close() override {
    std::erase(station_.ports_, this);
    for (Arrival& arrival : station_.backlog_) {
      if (arrival.port != this) continue;
      arrival.port = nullptr;
      arrival.lane->close();
    }
  }

 private:
  Station& station_;
  std::uint16_t number_;
  LaneAcceptor acceptor_;
};

Station::Station(Network& network, HostId host, Duration peer_timeout, Driver& driver)
    : network_(network), host_(host), peer_timeout_(peer_timeout), driver_(driver) {
  network_.set_station(host_, this);
  if (network_.options().many_routes) transports_.push_back(&near_transport_);
  if (network_.has_upgrades()) transports_.push_back(&upgrade_transport_);
  transports_.push_back(&far_transport_);
}

Station::~Station() { leave(); }

void Station::leave() {
  while (!ports_.empty()) ports_.back()->close();
  for (const auto& kept : detached_) {
    if (*kept) (*kept)->close();
  }
  if (network_.station(host_) == this) network_.set_station(host_, nullptr);
}

void Station::random(MutableBytes bytes) {
  while (!bytes.empty()) {
    const std::uint64_t word = network_.random().next();
    const std::size_t size_bytes = std::min(bytes.size(), sizeof word);
    std::memcpy(bytes.data(), &word, size_bytes);
    bytes = bytes.subspan(size_bytes);
  }
}

Station::OpenPort* Station::find_port(std::uint32_t number) const {
  const auto found = std::find_if(ports_.begin(), ports_.end(),
                                  [&](const OpenPort* port) { return port->number() == number; });
  return found == ports_.end() ? nullptr : *found;
}

std::unique_ptr<Port> Station::bind(std::uint16_t number, LaneAcceptor acceptor) {
  if (number == 0) {
    number = first_free_port;
    while (number != UINT16_MAX && find_port(number) != nullptr) ++number;
  }
  if (find_port(number) != nullptr) return nullptr;
  return std::make_unique<OpenPort>(*this, number, std::move(acceptor));
}

SimLane* Station::queue_incoming(std::uint32_t port, SimLane& connector) {
  OpenPort* open = find_port(port);
  if (open == nullptr) return nullptr;
  backlog_.push_back({open, std::make_unique<SimLane>(*this, connector)});
  attach(*backlog_.back().lane);
  return backlog_.back().lane.get();
}

std::weak_ptr<std::unique_ptr<SimLane>> Station::keep_detached(std::unique_ptr<SimLane> lane) {
  attach(*lane);
  return detached_.emplace_back(std::make_shared<std::unique_ptr<SimLane>>(std::move(lane)));
}

void Station::detach(SimLane& lane) {
  std::replace(lanes_.begin(), lanes_.end(), &lane, static_cast<SimLane*>(nullptr));
}

TimePoint Station::wakes_at() const {
  if (notified_ || !backlog_.empty()) return TimePoint{};
  TimePoint due = timers_.next();
  for (const SimLane* lane : lanes_) {
    if (lane != nullptr) due = std::min(due, lane->next_due());
  }
  return due;
}

bool Station::arm() {
  armed_ = suspended() || wakes_at() > now();
  return armed_;
}

std::size_t Station::poll() {
  driver_.take_turn();
  armed_ = false;
  if (suspended()) return 0;
  notified_ = false;
  std::erase(lanes_, nullptr);
  std::erase_if(detached_, [](const auto& kept) { return !*kept || (*kept)->is_closed(); });
  std::erase_if(backlog_, [](const Arrival& arrival) { return arrival.port == nullptr; });

  delivering_ = true;
  const ScopeExit done([this] { delivering_ = false; });
  std::size_t events = accept();
  events += deliver();
  if (suspended()) return events;
  const HeapScope charged(&driver_.heap());
  return events + timers_.expire(now());
}

std::size_t Station::accept() {
  std::size_t accepted = 0;
  for (Arrival& arrival : backlog_) {
    if (arrival.port == nullptr) continue;
    std::exchange(arrival.port, nullptr)->accept(std::move(arrival.lane));
    ++accepted;
  }
  std::erase_if(backlog_, [](const Arrival& arrival) { return arrival.lane == nullptr; });
  return accepted;
}

// It starts at a random lane, so that data that has queued up arrives in no fixed order.
std::size_t Station::deliver() {
  const std::size_t count = lanes_.size();
  const std::size_t first = count < 2 ? 0 : network_.random().below(count);
  std::size_t events = 0;
  for (std::size_t offset = 0; offset < count; ++offset) {
    const std::size_t index = (first + offset) % count;
    while (lanes_[index] != nullptr && lanes_[index]->next_due() <= now() && !suspended()) {
      lanes_[index]->deliver_next();
      ++events;
    }
  }
  return events;
}

}  // namespace keel::detail::sim
