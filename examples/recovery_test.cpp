// Tests a program's own recovery code in the simulator. The code under test uses the ordinary API:
// a client stores a file with the first of several servers that takes it.
#include <gtest/gtest.h>

#include <chrono>
#include <keel/keel.hpp>
#include <keel/sim.hpp>
#include <optional>
#include <string>
#include <vector>

namespace {

using namespace std::chrono_literals;

constexpr keel::Tag file_tag = 1;

// Returns the server that has the file for certain.
std::optional<std::string> store(keel::Worker& worker, const std::vector<std::string>& servers,
                                 const std::string& file) {
  for (const std::string& server : servers) {
    const keel::Result<keel::Endpoint> endpoint = worker.connect(server);
    if (!endpoint) continue;
    const keel::SendOptions options{.synchronous = true,
                                    .deadline = {.at = worker.now() + 30s, .hard = true}};
    const keel::Completion sent =
        worker.wait(worker.send(endpoint.value(), file_tag, file, options));
    (void)worker.wait(worker.close(endpoint.value(), {.force = true}));
    if (sent.status == keel::Status::ok) return server;
  }
  return std::nullopt;
}

void serve(keel::Worker& worker, std::vector<std::string>& disk) {
  (void)worker.listen(":9000").value();
  std::string buffer(1'000'000, '\0');
  for (;;) {
    const keel::Completion got = worker.wait(worker.receive({.tag = file_tag}, buffer));
    if (got.status == keel::Status::ok) disk.push_back(buffer.substr(0, got.message.length));
  }
}

// Each test runs once for each seed, and a seed that fails does so every time.
class Recovery : public testing::TestWithParam<int> {
 protected:
  Recovery() {
    world.spawn(primary, [this] { serve(primary, primary_disk); });
    world.spawn(backup, [this] { serve(backup, backup_disk); });
  }

  std::optional<std::string> store_file() {
    return store(client, {"primary:9000", "backup:9000"}, file);
  }

  const std::string file = std::string(100'000, 'k');
  std::vector<std::string> primary_disk;
  std::vector<std::string> backup_disk;
  // No lane reads its peer's memory, so every large message is asked for by an RTR.
  keel::sim::World world{static_cast<std::uint64_t>(GetParam()),
                         {.network = {.readable_chance = 0}}};
  keel::Worker& client = world.add_worker("client");
  keel::Worker& primary = world.add_worker("primary");
  keel::Worker& backup = world.add_worker("backup");
};

TEST_P(Recovery, ThePrimaryCrashesJustAfterItHasAskedForTheData) {
  world.add_rule(
      primary,
      {.when = keel::sim::When::after_send, .packet = "rtr", .fault = keel::sim::Fault::crash});
  EXPECT_EQ(store_file(), "backup:9000");
  EXPECT_TRUE(primary_disk.empty());
  EXPECT_EQ(backup_disk, std::vector{file});
}

TEST_P(Recovery, ThePrimaryHangsForAnHour) {
  world.add_rule(primary, {.when = keel::sim::When::before_receive,
                           .packet = "data",
                           .fault = keel::sim::Fault::pause,
                           .duration = 1h});
  const keel::TimePoint start = world.now();
  EXPECT_EQ(store_file(), "backup:9000");
  EXPECT_LT(world.now() - start, 31s);
}

TEST_P(Recovery, TheNetworkSplitsAtAnyMoment) {
  world.after(std::chrono::microseconds(world.random(300)),
              [this] { world.partition(client, primary); });
  const std::optional<std::string> server = store_file();
  ASSERT_TRUE(server);
  EXPECT_EQ(server == "primary:9000" ? primary_disk : backup_disk, std::vector{file});
}

INSTANTIATE_TEST_SUITE_P(Seeds, Recovery, testing::Range(0, 20));

}  // namespace
