// The log is silent by default, reports an endpoint's events at higher levels, and takes any sink.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "base/config.hpp"
#include "base/log.hpp"
#include "diagnostics/pair.hpp"

namespace keel::test {
namespace {

void say(std::string_view message) { detail::log(LogLevel::debug, LogLevel::info, message); }

TEST(Log, ByDefaultNeitherACloseNorAPeersEndIsLogged) {
  const KeptLog log;
  WorkerPair pair;
  EXPECT_EQ(pair.finish(pair.client.close(pair.connect(true))), Status::ok);
  const Request receive = pair.client.receive({.source = pair.connect(false)}, {});
  pair.server = {};
  EXPECT_EQ(pair.finish(receive), Status::peer_failed);
  EXPECT_EQ(log.lines, std::vector<std::string>());
}

TEST(Log, InfoTellsOfOpeningClosingAndFailure) {
  const KeptLog log;
  WorkerPair pair(Settings{{"log_level", "info"}, {"transports", "tcp"}});
  EXPECT_EQ(pair.finish(pair.client.close(pair.connect(true))), Status::ok);
  EXPECT_EQ(log.count("info", "is open on tcp: not shm: the setting transports"), 1);
  EXPECT_EQ(log.count("info", "it has been closed"), 1);
  const Request receive = pair.client.receive({.source = pair.connect(false)}, {});
  pair.server = {};
  EXPECT_EQ(pair.finish(receive), Status::peer_failed);
  EXPECT_EQ(log.count("info", "(peer_failed)"), 1);
  EXPECT_EQ(log.count("info: " + snapshot(pair.client)->name), 4);
  EXPECT_EQ(log.lines.size(), 4U);
}

TEST(Log, DebugTellsOfEachRouteAndOfAWrongKey) {
  const KeptLog log;
  WorkerPair pair({{"log_level", "debug"}}, {{"log_level", "debug"}});
  const std::string port =
      std::to_string(*pair.server.port(*pair.server.listen("127.0.0.1:0", {}, {.key = "sesame"})));
  const Endpoint endpoint = *pair.client.connect("127.0.0.1:" + port, {.key = "barley"});
  EXPECT_EQ(pair.finish(pair.client.connected(endpoint)), Status::rejected);
  EXPECT_EQ(log.count("info", "on port " + port), 1);
  EXPECT_GE(log.count("debug", "tries tcp 127.0.0.1:" + port), 1);
  EXPECT_EQ(log.count("debug", "it does not have the key"), 1);
  EXPECT_EQ(log.count("", "sesame") + log.count("", "barley"), 0);
}

TEST(Log, AnUnknownVariableIsReportedOnceUnlessTheLogIsOff) {
  const KeptLog log;
  static int repetition = 0;
  const Settings variables{{"SPINTIME" + std::to_string(++repetition), "1s"}};
  EXPECT_TRUE(detail::make_config({{"log_level", "off"}}, variables).ok());
  EXPECT_TRUE(log.lines.empty());
  for (int context = 0; context < 3; ++context)
    EXPECT_TRUE(detail::make_config({}, variables).ok());
  EXPECT_EQ(log.count("warning", "the nearest is KEEL_SPIN_TIME"), 1);
}

TEST(Log, ASinkMayThrowOrReplaceItself) {
  set_log_sink([](LogLevel, std::string_view) { throw std::runtime_error("full"); });
  say("lost");
  std::string kept;
  set_log_sink([&kept, prefix = std::string(100, '>')](LogLevel, std::string_view message) {
    set_log_sink({});
    kept += prefix.substr(99).append(message);
  });
  say("first");
  testing::internal::CaptureStderr();
  say("second");
  EXPECT_TRUE(has(testing::internal::GetCapturedStderr(), "] info: second\n"));
  EXPECT_EQ(kept, ">first");
}

TEST(Log, ThreadsTakeTurnsInASinkThatIsBeingReplaced) {
  constexpr int lines_each = 2000;
  int count = 0;
  const LogSink sink = [&count](LogLevel, std::string_view) { ++count; };
  set_log_sink(sink);
  const auto talk = [] {
    for (int line = 0; line < lines_each; ++line) say("line");
  };
  {
    const std::array threads{std::jthread(talk), std::jthread(talk), std::jthread(talk)};
    for (int turn = 0; turn < lines_each; ++turn) set_log_sink(sink);
  }
  set_log_sink({});
  EXPECT_EQ(count, 3 * lines_each);
}

TEST(Log, AChildCanLogAlthoughAThreadWasInTheSinkAtTheFork) {
  std::promise<void> entered;
  std::promise<void> forked;
  set_log_sink([&](LogLevel, std::string_view message) {
    if (message == "child") _exit(0);
    entered.set_value();
    forked.get_future().wait();
  });
  std::thread thread(say, "parent");
  entered.get_future().wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    say("child");
    _exit(1);
  }
  forked.set_value();
  thread.join();
  set_log_sink({});
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace keel::test
