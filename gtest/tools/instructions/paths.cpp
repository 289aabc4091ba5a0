// Sends 8-byte messages between two workers of one thread, for callgrind to count. Each dump holds
// one short batch, and is named "PATH MESSAGES".
#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else  // The test then finds no counts, and says so.
#define CALLGRIND_START_INSTRUMENTATION
#define CALLGRIND_ZERO_STATS
#define CALLGRIND_DUMP_STATS_AT(name) (void)(name)
#endif

#include <array>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <string>

#include "keel/keel.hpp"

namespace keel::test {
namespace {

constexpr std::size_t burst = 8;
constexpr HandlerId handler_id = 1;

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

struct Side {
  std::array<std::uint64_t, burst> inbox{};
  Endpoint peer = Endpoint::none;
  RemoteKey peers_key;
  MutableBytes memory;
  Worker worker = Context::create({{"transports", "shm"}})->create_worker().value();
};

std::uint64_t word_in(ConstBytes bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes.data(), sizeof word);
  return word;
}

void introduce(Side& side, Side& other) {
  side.peer = side.worker.connect(other.worker.address().value()).value();
  while (side.worker.info(side.peer)->state == EndpointState::connecting) {
    side.worker.progress();
    other.worker.progress();
  }
  const Region region = side.worker.allocate(sizeof(std::uint64_t)).value();
  side.memory = side.worker.memory(region).value();
  other.peers_key = RemoteKey::unpack(side.worker.pack_key(region).value()).value();
  side.worker.on_active(handler_id, [&side](const ActiveMessage& active) {
    side.inbox[0] = word_in(active.payload);
  });
}

template <std::size_t count>
void pass_tagged(Side& from, Side& to, std::uint64_t word) {
  std::array<Request, count> receives;
  for (std::size_t index = 0; index < count; ++index) {
    receives[index] = to.worker.receive({.tag = 1}, {&to.inbox[index], sizeof word});
  }
  for (std::size_t index = 0; index < count; ++index) {
    const Request send = from.worker.send(from.peer, 1, {&word, sizeof word});
    require(send.status() == Status::ok, "a send did not finish at once");
  }
  for (std::size_t index = 0; index < count; ++index) {
    Status status = Status::pending;
    if (index == 0) to.worker.progress();
    while ((status = to.worker.test(receives[index]).status) == Status::pending) {
      to.worker.progress();
    }
    require(status == Status::ok && to.inbox[index] == word, "a message arrived wrong");
  }
}

void pass_active(Side& from, Side& to, std::uint64_t word) {
  const Request send = from.worker.send_active(from.peer, handler_id, {}, {&word, sizeof word});
  require(send.status() == Status::ok, "an active message did not finish at once");
  while (to.inbox[0] != word) to.worker.progress();
}

void pass_put(Side& from, Side& to, std::uint64_t word) {
  const Request put = from.worker.put(from.peer, from.peers_key, 0, {&word, sizeof word});
  while (put.pending() && from.worker.test(put).status == Status::pending) {
    from.worker.progress();
    to.worker.progress();
  }
  while (word_in(to.memory) != word) to.worker.progress();
}

// Valgrind does not support rseq. Between workers of one process a put is mapped even so, and runs
// the same instructions.
void require_mapped_put(Side& from, Side& to, std::uint64_t word) {
  const Request put = from.worker.put(from.peer, from.peers_key, 0, {&word, sizeof word});
  require(put.status() == Status::ok && word_in(to.memory) == word, "a put was not mapped");
}

void pass_nothing(Side& /*from*/, Side& to, std::uint64_t /*word*/) { to.worker.progress(); }

struct Path {
  const char* name;
  std::size_t messages;
  void (*pass)(Side& from, Side& to, std::uint64_t word);
};
constexpr std::array paths = {Path{"tag", 1, pass_tagged<1>},
                              Path{"tag-burst", burst, pass_tagged<burst>},
                              Path{"active", 1, pass_active}, Path{"put", 1, pass_put},
                              Path{"idle-progress", 1, pass_nothing}};

void count_paths() {
  constexpr int warm_up_trips = 2000;  // after which the lanes no longer expect a sleep
  constexpr int batches = 40;
  constexpr int trips_per_batch = 2;
  Side one;
  Side other;
  introduce(one, other);
  introduce(other, one);
  std::uint64_t word = 0;
  const auto run_round_trips = [&](const Path& path, int trips) {
    for (int trip = 0; trip < trips; ++trip) {
      path.pass(one, other, ++word);
      path.pass(other, one, ++word);
    }
  };
  require_mapped_put(one, other, ++word);
  run_round_trips(paths[0], warm_up_trips);
  CALLGRIND_START_INSTRUMENTATION;
  for (const Path& path : paths) {
    std::string name = path.name;
    name.append(" ").append(std::to_string(2 * trips_per_batch * path.messages));
    for (int batch = 0; batch < batches; ++batch) {
      // These uncounted round trips run any periodic work that fell due during the last dump.
      run_round_trips(path, trips_per_batch);
      CALLGRIND_ZERO_STATS;
      run_round_trips(path, trips_per_batch);
      CALLGRIND_DUMP_STATS_AT(name.c_str());
    }
  }
}

}  // namespace
}  // namespace keel::test

int main() {
  try {
    keel::test::count_paths();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
