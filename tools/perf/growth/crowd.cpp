// Serves a crowd's workers from one event loop, and talks to them from outside.
#include "perf/growth/crowd.hpp"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace keel::perf {
namespace {

// A worker's own descriptors, and those of two peers.
constexpr std::size_t descriptors_per_worker = 16;
constexpr std::array<std::byte, Crowd::long_call_bytes> roll_call{};

std::size_t workers_per_part() {
  return std::max<std::size_t>(raise_descriptor_limit() / descriptors_per_worker, 1);
}

void drive_until_armed(Worker& worker) {
  while (worker.progress() != 0 || !worker.arm()) {
  }
}

// The payload is static, so a send that has to wait needs nobody to look after it.
void send_roll_call(Worker& worker, Endpoint peer, std::size_t size_bytes) {
  const Request request = worker.send_active(
      peer, Crowd::echo, {}, {roll_call.data(), std::min(size_bytes, roll_call.size())});
  if (!request.pending()) return require_ok(request.status(), "sending");
  worker.on_complete(request, [](const Completion& done) { require_ok(done.status, "sending"); });
}

// Calls `then` once the payload is here. Past the eager limit it has to be fetched first.
template <class Then>
void after_payload(Worker& worker, const ActiveMessage& active, Then then) {
  if (!active.rendezvous) return then();
  static std::array<std::byte, Crowd::long_call_bytes> unread{};
  const Request request = worker.receive(worker.keep(active).value(), unread);
  worker.on_complete(request, [then](const Completion& done) {
    require_ok(done.status, "receiving");
    then();
  });
}

}  // namespace

std::size_t Crowd::parts(std::size_t size) { return (size - 1) / workers_per_part() + 1; }

Crowd::Crowd(const Trial& trial, const Board& board, std::size_t size, std::size_t part)
    : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  const Context context = make_context(trial);
  const std::size_t first = part * workers_per_part();
  workers_.resize(std::min(workers_per_part(), size - first));
  for (std::size_t index = 0; index < workers_.size(); ++index) {
    Worker& worker = workers_[index] = context.create_worker().value();
    worker.on_active(echo, [&worker](const ActiveMessage& active) {
      after_payload(worker, active, [&worker, message = active.message] {
        send_roll_call(worker, message.source, message.length);
      });
    });
    board.post(first + index, worker);
    epoll_event event{EPOLLIN, {.ptr = &worker}};
    if (epoll_ctl(epoll_, EPOLL_CTL_ADD, worker.descriptor(), &event) != 0) {
      throw_errno("cannot watch a worker");
    }
    drive_until_armed(worker);
  }
}

Crowd::~Crowd() { close(epoll_); }

void Crowd::serve_until_meeting(Crew& crew) {
  crew.meet([this] { serve(); });
}

void Crowd::serve() {
  constexpr int timeout_ms = 5;
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(epoll_, events.data(), static_cast<int>(events.size()), timeout_ms);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    drive_until_armed(*static_cast<Worker*>(event.data.ptr));
  }
}

std::vector<Endpoint> connect_to_crowd(Worker& worker, const Board& board, std::size_t size) {
  std::vector<Endpoint> endpoints(size);
  for (std::size_t index = 0; index < size; ++index) {
    endpoints[index] = worker.connect(board.address(index)).value();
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

void call_the_roll(Worker& worker, const std::vector<Endpoint>& crowd, std::size_t size_bytes) {
  std::size_t echoes = 0;
  worker.on_active(Crowd::echo, [&](const ActiveMessage& active) {
    after_payload(worker, active, [&echoes] { ++echoes; });
  });
  for (const Endpoint endpoint : crowd) send_roll_call(worker, endpoint, size_bytes);
  require_ok(worker.wait_until([&] { return echoes == crowd.size(); }), "waiting for echoes");
  worker.on_active(Crowd::echo, {});
}

}  // namespace keel::perf
