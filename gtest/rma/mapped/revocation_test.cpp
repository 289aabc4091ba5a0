// An owner revokes access to mapped memory while another process is in the middle of an access.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "rma/mapped/host.hpp"

namespace keel::test {
namespace {

constexpr std::size_t data_bytes = 4 * mib;
constexpr std::size_t bookkeeping_bytes = 64 * kib;

enum class Method { close, deregister };

// The trap is a range of protected pages. A thread that touches it stops its process with SIGSTOP.
// After SIGCONT, the faulting access is repeated and succeeds.
MutableBytes trap;

void set_trap(MutableBytes pages) {
  trap = pages;
  struct sigaction action {};
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  action.sa_handler = [](int /*signal*/) {
    mprotect(trap.data(), trap.size(), PROT_READ | PROT_WRITE);
    syscall(SYS_kill, getpid(), SIGSTOP);
  };
  must(sigaction(SIGSEGV, &action, nullptr) == 0, "sigaction");
  must(mprotect(pages.data(), pages.size(), PROT_NONE) == 0, "mprotect");
}

// A buffer with a trap in its middle.
MutableBytes trapped_buffer(std::byte filling) {
  void* start =
      mmap(nullptr, data_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  must(start != MAP_FAILED, "mmap");
  const MutableBytes buffer(static_cast<std::byte*>(start), data_bytes);
  std::memset(start, std::to_integer<int>(filling), data_bytes);
  set_trap(buffer.subspan(data_bytes / 2, 64 * kib));
  return buffer;
}

// Maps a region, and makes its mapping the trap. No other region may be mapped yet.
void trap_region(Worker& worker, Endpoint peer, const RemoteKey& key) {
  std::uint64_t word = 0;
  ASSERT_EQ(worker.get(peer, key, 0, {&word, sizeof word}).status(), Status::ok);
  for (const SharedMapping& mapping : shared_mappings("keel-region")) {
    if (mapping.is_writable) return set_trap(mapping.bytes);
  }
  FAIL() << "the region is not mapped";
}

bool is_all(ConstBytes bytes, std::byte value) {
  return std::memcmp(bytes.data(), Bytes(bytes.size(), value).data(), bytes.size()) == 0;
}

bool holds(ConstBytes bytes, std::byte value) {
  return std::memchr(bytes.data(), std::to_integer<int>(value), bytes.size()) != nullptr;
}

class Revocation : public testing::TestWithParam<Method> {
 protected:
  using Access = std::function<void(Worker&, Endpoint)>;

  void SetUp() override { KEEL_SKIP_WITHOUT(has_rseq(), "restartable sequences"); }

  // The child's access runs into a trap. While it is stopped, the owner revokes `region`.
  void revoke_during(const ExportedRegion& region, const Access& access,
                     const std::function<void()>& meanwhile = {}) {
    const Address address = owner.address().value();
    Child child([&] {
      Worker worker = make_shm_worker();
      access(worker, connect_to_owner(worker, address));
    });
    const RemoteInitiator initiator = accept_initiator(owner);
    await_stop(initiator.pid, &owner);
    EXPECT_EQ(closes() ? owner.wait(owner.close(initiator.endpoint, {.force = true})).status
                       : owner.deregister(region.region),
              Status::ok);
    if (meanwhile) meanwhile();
    kill(initiator.pid, SIGCONT);
    child.join();
  }

  static bool closes() { return GetParam() == Method::close; }
  static Status refusal() { return closes() ? Status::peer_failed : Status::invalid_key; }

  static void expect_cut_short(Worker& worker, Endpoint peer, Request put) {
    const Completion completion = worker.wait(put, wait_limit);
    EXPECT_EQ(completion.status, closes() ? Status::outcome_unknown : Status::invalid_key);
    EXPECT_EQ(completion.cause, refusal());
    EXPECT_EQ(worker.wait(worker.flush(peer), wait_limit).status, completion.status);
  }

  void reuse_data() const {
    if (closes()) std::memset(data.memory.data(), 2, data_bytes);
  }
  void expect_data_untouched() const {
    if (closes()) {
      EXPECT_TRUE(is_all(data.memory, std::byte{2}));
    } else {
      EXPECT_LE(owned_bytes(), bookkeeping_bytes);
    }
  }

  Worker owner = make_shm_worker();
  ExportedRegion data = export_region(owner, data_bytes);
  ExportedRegion flag = export_region(owner, 8);
};

INSTANTIATE_TEST_SUITE_P(, Revocation, testing::Values(Method::close, Method::deregister),
                         [](const auto& method) {
                           return method.param == Method::close ? "close" : "deregister";
                         });

TEST_P(Revocation, APutThatWasStoppedHalfWayStoresNoMoreAndDoesNotSignal) {
  revoke_during(
      data,
      [&](Worker& worker, Endpoint peer) {
        const MutableBytes source = trapped_buffer(std::byte{1});
        expect_cut_short(worker, peer,
                         worker.put(peer, data.key, 0, source, signal_at(0, &flag.key)));
      },
      [&] { reuse_data(); });
  EXPECT_EQ(word_at(flag.memory), 0U);
  expect_data_untouched();
}

TEST_P(Revocation, APutThatWasStoppedAtItsSignalDoesNotSignal) {
  revoke_during(data, [&](Worker& worker, Endpoint peer) {
    trap_region(worker, peer, flag.key);
    expect_cut_short(worker, peer,
                     worker.put(peer, data.key, 0, some_word(), signal_at(0, &flag.key)));
  });
  EXPECT_EQ(word_at(flag.memory), 0U);
}

TEST_P(Revocation, AWordThatWasAboutToBeStoredOnTheFastPathIsNot) {
  revoke_during(
      data,
      [&](Worker& worker, Endpoint peer) {
        const Bytes word = pattern(8, 1);
        EXPECT_EQ(worker.put(peer, data.key, 0, word).status(), Status::ok);
        trap_region(worker, peer, data.key);
        EXPECT_EQ(worker.wait(worker.put(peer, data.key, 0, word), wait_limit).status, refusal());
      },
      [&] { reuse_data(); });
  expect_data_untouched();
}

TEST_P(Revocation, AnAtomicThatWasStoppedHasNoEffect) {
  for (const AtomicOp op : {AtomicOp::add, AtomicOp::swap, AtomicOp::bit_or}) {
    revoke_during(
        data,
        [&](Worker& worker, Endpoint peer) {
          trap_region(worker, peer, data.key);
          std::uint64_t fetched = 0;
          const Request atomic = worker.atomic(peer, data.key, 0, Atomic::of(op, 1UL), &fetched);
          EXPECT_EQ(worker.wait(atomic, wait_limit).cause, refusal());
        },
        [&] { reuse_data(); });
    expect_data_untouched();
    data = export_region(owner, data_bytes);
  }
}

TEST_P(Revocation, AGetThatWasStoppedFailsHoldsNoLaterBytesAndLeavesNoPages) {
  revoke_during(
      data,
      [&](Worker& worker, Endpoint peer) {
        const MutableBytes buffer = trapped_buffer(std::byte{1});
        EXPECT_EQ(worker.wait(worker.get(peer, data.key, 0, buffer), wait_limit).status, refusal());
        EXPECT_FALSE(holds(buffer, std::byte{2}));
      },
      [&] { reuse_data(); });
  expect_data_untouched();
}

TEST_P(Revocation, APutDoesNotSignalInARegionThatHasGone) {
  const std::size_t table_bytes = owned_bytes();
  revoke_during(flag, [&](Worker& worker, Endpoint peer) {
    trap_region(worker, peer, flag.key);
    expect_cut_short(worker, peer,
                     worker.put(peer, data.key, 0, some_word(), signal_at(0, &flag.key)));
  });
  if (closes()) {
    EXPECT_EQ(word_at(flag.memory), 0U);
  } else {
    EXPECT_EQ(owner.deregister(data.region), Status::ok);
    EXPECT_EQ(owned_bytes(), table_bytes);
  }
}

// The owner revokes while its peer is storing on another core, is preempted, or has been stopped at
// whatever instruction it had reached.
class RacingRevocation : public testing::Test {
 protected:
  static constexpr int rounds = 24;

  // Puts with a signal until that fails.
  void flood(const RemoteKey& key, std::size_t size_bytes) const {
    Worker worker = make_shm_worker();
    const Endpoint peer = connect_to_owner(worker, address);
    const Bytes source(size_bytes, std::byte{1});
    PutOptions options = signal_at(0, &flag.key);
    options.signal->wake = false;
    while (worker.wait(worker.put(peer, key, 0, source, options)).status == Status::ok &&
           worker.wait(worker.flush(peer)).status == Status::ok) {
    }
  }

  void await_signal() {
    const std::uint64_t before = word_at(flag.memory);
    const TimePoint limit = owner.now() + wait_limit;
    while (word_at(flag.memory) == before) {
      if (owner.now() > limit) throw std::runtime_error("no signal came");
      if (owner.progress() == 0) std::this_thread::yield();
    }
  }

  Worker owner = make_shm_worker();
  Address address = owner.address().value();
  ExportedRegion flag = export_region(owner, 8);
};

TEST_F(RacingRevocation, NothingChangesAfterAForcedClose) {
  const ExportedRegion data = export_region(owner, 256 * kib);
  for (int round = 0; round < rounds; ++round) {
    Child child([&] { flood(data.key, round % 4 < 2 ? data.memory.size() : 8); });
    const RemoteInitiator initiator = accept_initiator(owner);
    await_signal();
    if (round % 2 == 0) {
      kill(initiator.pid, SIGSTOP);
      await_stop(initiator.pid);
    }
    EXPECT_EQ(owner.wait(owner.close(initiator.endpoint, {.force = true})).status, Status::ok);
    const std::uint64_t signals = word_at(flag.memory);
    std::memset(data.memory.data(), 2, data.memory.size());
    kill(initiator.pid, SIGCONT);
    child.join();
    ASSERT_TRUE(is_all(data.memory, std::byte{2}));
    ASSERT_EQ(word_at(flag.memory), signals);
  }
}

TEST_F(RacingRevocation, NoSignalComesAndNoPageStaysAfterDeregistration) {
  for (int round = 0; round < rounds; ++round) {
    const ExportedRegion data = export_region(owner, 256 * kib);
    Child child([&] { flood(data.key, data.memory.size()); });
    const RemoteInitiator initiator = accept_initiator(owner);
    await_signal();
    const std::size_t other_bytes = owned_bytes() - data.memory.size();
    if (round % 2 == 0) {
      kill(initiator.pid, SIGSTOP);
      await_stop(initiator.pid);
    }
    EXPECT_EQ(owner.deregister(data.region), Status::ok);
    const std::uint64_t signals = word_at(flag.memory);
    kill(initiator.pid, SIGCONT);
    const auto has_left = [&] {
      const auto info = owner.info(initiator.endpoint);
      return !info || info->state != EndpointState::open;
    };
    EXPECT_EQ(owner.wait_until(has_left, wait_limit), Status::ok);
    child.join();
    ASSERT_EQ(word_at(flag.memory), signals);
    ASSERT_LE(owned_bytes(), other_bytes);
  }
}

// The peer stays runnable, but a busy process on its core leaves it almost no time.
TEST_F(RacingRevocation, APeerThatIsKeptOffItsCoreChangesNothingAfterAForcedClose) {
  const ExportedRegion data = export_region(owner, mib);
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(sched_getcpu(), &core);
  Child child([&] { flood(data.key, mib); });
  const RemoteInitiator initiator = accept_initiator(owner);
  await_signal();
  {
    const Mailbox started;
    const Child rival([&] {
      must(sched_setaffinity(0, sizeof core, &core) == 0, "sched_setaffinity");
      started.post();
      while (true) (void)getppid();
    });
    started.take();
    const sched_param none{};
    must(sched_setaffinity(initiator.pid, sizeof core, &core) == 0, "sched_setaffinity");
    must(sched_setscheduler(initiator.pid, SCHED_IDLE, &none) == 0, "sched_setscheduler");
    const TimePoint start = owner.now();
    EXPECT_EQ(owner.wait(owner.close(initiator.endpoint, {.force = true})).status, Status::ok);
    report("closing on a peer that is kept off its core", owner.now() - start);
    std::memset(data.memory.data(), 2, mib);
  }
  child.join();
  EXPECT_TRUE(is_all(data.memory, std::byte{2}));
}

TEST_F(RacingRevocation, EvictingOnePeerLosesNothingOfAnother) {
  const ExportedRegion data = export_region(owner, 64 * kib);
  const Mailbox done;
  Child counter([&] {
    Worker worker = make_shm_worker();
    const Endpoint peer = connect_to_owner(worker, address);
    std::uint64_t count = 0;
    std::uint64_t fetched = 0;
    for (; fetched >> 32 == 0; ++count) {
      const Request add = worker.atomic(peer, data.key, 8, add_one, &fetched);
      ASSERT_EQ(worker.wait(add).status, Status::ok);
      ASSERT_EQ(fetched & UINT32_MAX, count);
    }
    done.post();
  });
  accept_initiator(owner);
  for (int round = 0; round < rounds / 4; ++round) {
    Child child([&] { flood(data.key, 8); });
    const RemoteInitiator initiator = accept_initiator(owner);
    await_signal();
    EXPECT_EQ(owner.wait(owner.close(initiator.endpoint, {.force = true})).status, Status::ok);
    child.join();
  }
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(&data.memory[8])) += std::uint64_t{1} << 32;
  done.take(&owner);
  counter.join();
}

// The kernel does the copy, so no trap can stop it half way.
TEST_F(RacingRevocation, AFailedCrossMemoryGetHoldsNoLaterBytes) {
  Bytes memory(data_bytes);
  for (int round = 0; round < rounds / 2; ++round) {
    std::memset(memory.data(), 1, memory.size());
    const ExportedRegion data = export_region(owner, owner.register_memory(memory).value());
    const Mailbox done;
    Child child([&] {
      Worker worker = make_shm_worker();
      const Endpoint peer = connect_to_owner(worker, address);
      Bytes buffer(data_bytes);
      while (worker.wait(worker.get(peer, data.key, 0, buffer)).status == Status::ok) {
        (void)worker.wait(worker.atomic(peer, flag.key, 0, add_one));
      }
      EXPECT_FALSE(holds(buffer, std::byte{2}));
      done.post();
    });
    const RemoteInitiator initiator = accept_initiator(owner);
    await_signal();
    EXPECT_EQ(round % 2 == 0 ? owner.deregister(data.region)
                             : owner.wait(owner.close(initiator.endpoint, {.force = true})).status,
              Status::ok);
    // This overwrites the last page, which a read in progress is least likely to have reached.
    std::memset(&memory[data_bytes - 4 * kib], 2, 4 * kib);
    done.take(&owner);
    child.join();
  }
}

TEST(FailedReceive, ItHoldsNothingThatWasStoredAfterItsSendHadEnded) {
  Worker sender = make_shm_worker();
  Worker receiver = Context::create({{"shm_cross_memory", "always"}})->create_worker().value();
  Bytes payload(mib, std::byte{1});
  Bytes buffer(mib);
  const Endpoint peer = connect_workers(sender, receiver);
  const Request send = sender.send(peer, 1, payload);
  while (!receiver.probe({.tag = 1}).value()) receiver.progress();
  EXPECT_EQ(sender.wait(sender.close(peer, {.force = true})).status, Status::ok);
  EXPECT_EQ(sender.test(send).status, Status::outcome_unknown);
  std::memset(payload.data(), 2, payload.size());
  EXPECT_EQ(receiver.wait(receiver.receive({.tag = 1}, buffer), wait_limit).status,
            Status::peer_failed);
  EXPECT_FALSE(holds(buffer, std::byte{2}));
}

}  // namespace
}  // namespace keel::test
