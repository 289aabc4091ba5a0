// Drives the echoing workers from one event loop, and pings them from another process.
#include "perf/growth/echo_peers.hpp"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace keel::perf {
namespace {

// A worker's own descriptors, and those of two peers.
constexpr std::size_t descriptors_per_worker = 16;
constexpr std::array<std::byte, EchoPeers::long_ping_bytes> ping_payload{};

std::size_t workers_per_process() {
  return std::max<std::size_t>(raise_descriptor_limit() / descriptors_per_worker, 1);
}

void drive_until_armed(Worker& worker) {
  while (worker.progress() != 0 || !worker.arm()) {
  }
}

// The payload is static, so it stays valid however long the send is pending.
void send_ping(Worker& worker, Endpoint peer, std::size_t size_bytes) {
  const Request request = worker.send_active(
      peer, EchoPeers::echo, {}, {ping_payload.data(), std::min(size_bytes, ping_payload.size())});
  if (!request.pending()) return require_ok(request.status(), "sending");
  worker.on_complete(request, [](const Completion& done) { require_ok(done.status, "sending"); });
}

// Calls `then` once the payload has arrived. A rendezvous payload has to be received first.
template <class Then>
void after_payload(Worker& worker, const ActiveMessage& active, Then then) {
  if (!active.rendezvous) return then();
  static std::array<std::byte, EchoPeers::long_ping_bytes> unread{};
  const Request request = worker.receive(worker.keep(active).value(), unread);
  worker.on_complete(request, [then](const Completion& done) {
    require_ok(done.status, "receiving");
    then();
  });
}

}  // namespace

std::size_t EchoPeers::process_count(std::size_t size) {
  return (size - 1) / workers_per_process() + 1;
}

EchoPeers::EchoPeers(const GrowthConfig& config, const AddressExchange& addresses, std::size_t size,
                     std::size_t process)
    : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  const Context context = make_context(config);
  const std::size_t first = process * workers_per_process();
  workers_.resize(std::min(workers_per_process(), size - first));
  for (std::size_t index = 0; index < workers_.size(); ++index) {
    Worker& worker = workers_[index] = context.create_worker().value();
    worker.on_active(echo, [&worker](const ActiveMessage& active) {
      after_payload(worker, active, [&worker, message = active.message] {
        send_ping(worker, message.source, message.length);
      });
    });
    addresses.publish(first + index, worker);
    epoll_event event{EPOLLIN, {.ptr = &worker}};
    if (epoll_ctl(epoll_, EPOLL_CTL_ADD, worker.descriptor(), &event) != 0) {
      throw_errno("cannot watch a worker");
    }
    drive_until_armed(worker);
  }
}

EchoPeers::~EchoPeers() { close(epoll_); }

void EchoPeers::serve_until_barrier(ProcessGroup& group) {
  group.barrier([this] { serve(); });
}

void EchoPeers::serve() {
  constexpr int timeout_ms = 5;
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(epoll_, events.data(), static_cast<int>(events.size()), timeout_ms);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    drive_until_armed(*static_cast<Worker*>(event.data.ptr));
  }
}

std::vector<Endpoint> connect_to_all(Worker& worker, const AddressExchange& addresses,
                                     std::size_t size) {
  std::vector<Endpoint> endpoints(size);
  for (std::size_t index = 0; index < size; ++index) {
    endpoints[index] = worker.connect(addresses.lookup(index)).value();
  }
  await_connections(worker, endpoints);
  return endpoints;
}

void await_connections(Worker& worker, const std::vector<Endpoint>& endpoints) {
  for (const Endpoint endpoint : endpoints) {
    if (worker.wait(worker.connected(endpoint)).status != Status::ok) {
      throw Exception(worker.info(endpoint)->error);
    }
  }
}

void ping_all(Worker& worker, const std::vector<Endpoint>& peers, std::size_t size_bytes) {
  std::size_t echoes = 0;
  worker.on_active(EchoPeers::echo, [&](const ActiveMessage& active) {
    after_payload(worker, active, [&echoes] { ++echoes; });
  });
  for (const Endpoint endpoint : peers) send_ping(worker, endpoint, size_bytes);
  require_ok(worker.wait_until([&] { return echoes == peers.size(); }), "waiting for echoes");
  worker.on_active(EchoPeers::echo, {});
}

}  // namespace keel::perf
