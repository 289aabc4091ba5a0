// A process runs out of descriptors or of memory for rings.
#include <unistd.h>

#include <algorithm>

#include "failure/process.hpp"
#include "support/event_loop.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Limits, process_setups());

// Creates a worker and everything else that needs descriptors. Returns the first error.
Error set_up_and_connect(const Settings& settings, const Address& address,
                         const std::string& host_port) {
  Result<Worker> worker = Context::create(settings)->create_worker();
  if (!worker) return worker.error();
  if (const auto own = worker->address(); !own) return own.error();
  if (const auto listener = worker->listen("127.0.0.1:0"); !listener) return listener.error();
  for (const auto& endpoint : {worker->connect(address), worker->connect(host_port)}) {
    if (!endpoint) return endpoint.error();
    const Completion connected = worker->wait(worker->connected(endpoint.value()), wait_limit);
    EXPECT_NE(connected.status, Status::pending);
    if (connected.status != Status::ok) return worker->info(endpoint.value())->error;
  }
  return {};
}

TEST_P(Limits, WhicheverDescriptorIsTheLastTheErrorNamesTheLimit) {
  run_unconnected(
      {[](Role& me) { (void)share_listener(me); },
       [](Role& me) {
         const std::string host_port = share_listener(me);
         Settings settings = GetParam().settings;
         settings.insert(settings.end(), {{"tcp_interfaces", "lo"}, {"log_level", "off"}});
         const std::size_t in_use = count_descriptors();
         constexpr rlim_t plenty = 64;
         for (rlim_t limit = plenty; limit > 2; --limit) {
           const Error error = [&] {
             const LoweredLimit few(RLIMIT_NOFILE, limit);
             return set_up_and_connect(settings, me.addresses[0], host_port);
           }();
           EXPECT_EQ(count_descriptors(), in_use);
           if (error.status == Status::ok && limit >= in_use) continue;
           EXPECT_LT(limit, plenty);
           EXPECT_TRUE(
               is_error(error, Status::limit_reached, "RLIMIT_NOFILE is " + std::to_string(limit)));
         }
       }});
}

constexpr std::size_t client_roles = 4;
constexpr std::size_t first_wave = 100;  // for each of those roles
constexpr std::size_t second_wave = 200;

// Returns how many were refused.
std::size_t connect_at_once(Role& me, const std::string& host_port, std::size_t count) {
  std::vector<Endpoint> endpoints(count);
  for (Endpoint& endpoint : endpoints) endpoint = me.worker.connect(host_port).value();
  return std::ranges::count_if(endpoints, [&](Endpoint endpoint) {
    if (me.status(me.worker.send(endpoint, 1, {}, {.synchronous = true})) == Status::ok) {
      return false;
    }
    EXPECT_TRUE(is_error(me.worker.info(endpoint)->error, Status::limit_reached, "RLIMIT_NOFILE"));
    return true;
  });
}

void serve_hundreds(Role& me) {
  const LoweredLimit usual(RLIMIT_NOFILE, 1024);
  for (std::size_t count = 0; count < client_roles * (first_wave + second_wave); ++count) {
    me.watch(me.worker.receive({.tag = 1}, {}));
  }
  (void)share_listener(me);
  me.barrier();
  EXPECT_EQ(me.counter("endpoints"), client_roles * first_wave);
  me.barrier();
  me.barrier();
  EXPECT_GT(me.counter("accepts_refused"), 0U);
  EXPECT_TRUE(settle(me.worker)) << "the listener spins";
  me.barrier();
  me.worker = Worker();
}

TEST_P(Limits, HundredsConnectAtOnceAndThosePastTheLimitAreToldWhy) {
  set("log_level", "off");
  std::vector<Script> scripts(1 + client_roles, [](Role& me) {
    const std::string host_port = share_listener(me);
    EXPECT_EQ(connect_at_once(me, host_port, first_wave), 0U);
    me.barrier();
    me.barrier();
    connect_at_once(me, host_port, second_wave);
    me.barrier();
    me.barrier();
  });
  scripts[0] = serve_hundreds;
  run_unconnected(scripts);
}

// The address space limit of role `short_rank` leaves less than the 128 MiB that a lane maps.
void connect_without_room(const std::string& transports, std::size_t short_rank) {
  const Script script = [&](Role& me) {
    const rlim_t mapped_bytes = std::stoull(lines_of("/proc/self/statm").at(0)) * getpagesize();
    std::optional<LoweredLimit> little;
    if (me.rank == short_rank) little.emplace(RLIMIT_AS, mapped_bytes + 100 * mib);
    me.barrier();
    if (me.rank == 1) {
      me.peer = me.worker.connect(me.addresses[0]).value();
      const Status status = me.status(me.worker.connected(me.peer));
      if (transports == "shm") {
        EXPECT_TRUE(is_error(me.info().error, Status::limit_reached, "RLIMIT_AS"));
      } else {
        EXPECT_EQ(status, Status::ok);
        EXPECT_EQ(me.info().transport, "tcp");
      }
    }
    me.barrier();
  };
  const Settings settings{
      {"transports", transports}, {"shm_ring_size", "64MiB"}, {"log_level", "off"}};
  run_roles({{unchanged_process, settings, script}, {unchanged_process, settings, script}});
}

TEST(RingMemory, RunningOutOnEitherSideNamesTheLimitOrFallsBackToTcp) {
  for (const std::size_t short_rank : {0, 1}) {
    connect_without_room("shm", short_rank);
    connect_without_room("shm,tcp", short_rank);
  }
}

}  // namespace
}  // namespace keel::test
