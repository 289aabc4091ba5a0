// A crash ends a task wherever it waits, also where no exception can pass.
#include <stdexcept>

#include "keel/sim.hpp"
#include "support/checks.hpp"
#include "util/scope.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

void wait_for_ever(Worker& worker) { (void)worker.wait(worker.receive({.tag = 0}, {})); }

/// A program that never gets past its wait.
struct BlockedProgram {
  const char* name;
  void (*run)(sim::World&, Worker&);
};

// NOLINTBEGIN(bugprone-exception-escape, bugprone-empty-catch): these are the cases
const BlockedProgram blocked_programs[] = {
    {"in_a_destructor",
     [](sim::World&, Worker& worker) {
       const std::vector<int> owned(100);
       const ScopeExit guard([&] { wait_for_ever(worker); });
     }},
    {"in_a_noexcept_function", [](sim::World&, Worker& worker) noexcept { wait_for_ever(worker); }},
    {"computing_in_a_destructor",
     [](sim::World& world, Worker&) { const ScopeExit guard([&] { world.run_for(24h); }); }},
    {"in_a_destructor_that_catches_errors",
     [](sim::World&, Worker& worker) {
       const ScopeExit guard([&] {
         try {
           wait_for_ever(worker);
         } catch (const std::exception&) {
           ADD_FAILURE();
         }
       });
     }},
    {"in_a_destructor_while_its_own_exception_unwinds",
     [](sim::World&, Worker& worker) {
       try {
         const ScopeExit guard([&] { wait_for_ever(worker); });
         throw std::runtime_error("the program's own");
       } catch (const std::runtime_error&) {
         ADD_FAILURE();
       }
     }},
    {"before_a_destructor_that_polls_for_ever",
     [](sim::World&, Worker& worker) {
       const ScopeExit guard([&] {
         for (;;) worker.progress();
       });
       wait_for_ever(worker);
     }},
    {"in_a_loop_that_swallows_every_exception",
     [](sim::World&, Worker& worker) {
       for (;;) {
         try {
           worker.wait();
         } catch (...) {
         }
       }
     }},
    {"in_a_destructor_inside_a_handler", [](sim::World& world, Worker& worker) {
       worker.on_complete(Request(Status::ok), [&](const Completion&) {
         const ScopeExit guard([&] { world.run_for(24h); });
       });
       wait_for_ever(worker);
     }}};
// NOLINTEND(bugprone-exception-escape, bugprone-empty-catch)

class SimCrash : public testing::TestWithParam<BlockedProgram> {
 protected:
  void SetUp() override {
    world->spawn(victim, [this, captured = token] {
      GetParam().run(*world_itself, victim);
      ADD_FAILURE() << "the task ran on after its end";
    });
    world->run_for(1s);
  }
  void TearDown() override {
    EXPECT_EQ(token.use_count(), 1);
    EXPECT_EQ(std::get_terminate(), handler);
  }

  std::terminate_handler handler = std::get_terminate();
  std::shared_ptr<int> token = std::make_shared<int>();
  std::optional<sim::World> world{std::in_place, 1};
  sim::World* world_itself = &*world;
  Worker& victim = world->add_worker("victim");
};

TEST_P(SimCrash, EndsATaskThatWaits) {
  world->crash(victim);
  EXPECT_TRUE(world->run());
}

TEST_P(SimCrash, LetsTheHostRestartAfterATaskThatWaits) {
  world->restart(victim);
  Worker& peer = world->add_worker("peer");
  Status status = Status::pending;
  world->spawn(victim, [&] {
    status = victim.wait(victim.connected(victim.connect(peer.address().value()).value())).status;
  });
  EXPECT_TRUE(world->run());
  EXPECT_EQ(status, Status::ok);
}

TEST_P(SimCrash, LetsTheWorldEndWithATaskThatWaits) { world.reset(); }

INSTANTIATE_TEST_SUITE_P(, SimCrash, testing::ValuesIn(blocked_programs),
                         [](const auto& each) { return each.param.name; });

TEST(SimCrashUnwinding, RunsADestructorThatWaitsToItsEnd) {
  sim::World world(1);
  Worker& worker = world.add_worker("victim");
  int destroyed = 0;
  world.spawn(worker, [&] {
    const ScopeExit outer([&] { ++destroyed; });
    const ScopeExit inner([&] {
      wait_for_ever(worker);
      ++destroyed;
    });
    wait_for_ever(worker);
  });
  EXPECT_FALSE(world.run());
  world.restart(worker);
  EXPECT_EQ(destroyed, 2);
}

TEST(SimCrashDeathTest, ATaskThatWasNotKilledStillTerminatesTheProgram) {
  const auto run = [] {
    sim::World world(1);
    world.spawn(world.add_worker("a"), [] { std::terminate(); });
    world.run();
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(run(), "terminate");
}

}  // namespace
}  // namespace keel::test
