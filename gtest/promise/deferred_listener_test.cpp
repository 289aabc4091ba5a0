// A listener whose clients are answered later, by any worker of its context.
#include "promise/workers.hpp"
#include "support/payload.hpp"
#include "support/resets.hpp"

namespace keel::test {
namespace {

class DeferredListener : public Workers {
 protected:
  void start(const Settings& settings = {}, std::string_view key = {}) {
    const Context context = make_context(settings);
    listening = &add_worker_to(context);
    serving = &add_worker_to(context);
    client = &add_worker();
    const auto defer = [this](const Applicant& applicant) {
      EXPECT_EQ(applicant.endpoint, Endpoint::none);
      EXPECT_TRUE(applicant.remote.starts_with("127.0.0.1:")) << applicant.remote;
      greeting = text_of(applicant.greeting);
      requests.push_back(applicant.request);
      return greeting != "refuse me";
    };
    listener = *listening->listen("127.0.0.1:0", defer, {.key = key, .deferred = true});
    where = "127.0.0.1:" + std::to_string(*listening->port(listener));
  }
  /// Connects, and waits until the handler has the request.
  Endpoint apply(const ConnectOptions& options = {}) {
    const std::size_t before = requests.size();
    const Endpoint endpoint = *client->connect(where, options);
    drive_until([&] { return requests.size() > before; });
    return endpoint;
  }
  void expect_message_passes(Worker& from, Endpoint to, Worker& receiver, Endpoint source) {
    Bytes& room = buffer(large_bytes);
    const Request send = from.send(to, 1, buffer(large_bytes, 1));
    EXPECT_EQ(status(receiver, receiver.receive({.tag = 1, .source = source}, room)), Status::ok);
    EXPECT_EQ(status(from, send), Status::ok);
    EXPECT_TRUE(room == buffer(large_bytes, 1));
  }
  void expect_connected(Endpoint dialed, Worker& server, Endpoint accepted) {
    expect_message_passes(server, accepted, *client, dialed);
    expect_message_passes(*client, dialed, server, accepted);
    EXPECT_EQ(client->info(dialed)->transport, GetParam());
  }

  Worker* listening = nullptr;
  Worker* serving = nullptr;
  Worker* client = nullptr;
  Listener listener = Listener::none;
  std::string where;
  std::string greeting;
  std::vector<ConnectionRequest> requests;
};
KEEL_ON_EACH_TRANSPORT_AND_VERBS(DeferredListener);

TEST_P(DeferredListener, AClientWaitsForItsAnswerAndGetsTheReply) {
  start();
  const Endpoint dialed = apply({.greeting = bytes_of_text("hello")});
  EXPECT_EQ(greeting, "hello");
  const Request early = client->send(dialed, 2, buffer(8));
  EXPECT_EQ(client->wait(early, {}).status, Status::pending);
  EXPECT_EQ(count(*listening, "endpoints"), 0U);

  const Bytes reply = pattern(max_greeting_bytes, 1);
  const Endpoint accepted = *listening->accept(requests[0], reply);
  expect_connected(dialed, *listening, accepted);
  EXPECT_EQ(client->info(dialed)->reply, reply);
  EXPECT_EQ(status(*client, early), Status::ok);
  EXPECT_EQ(status(*listening, listening->receive({.tag = 2}, buffer(8))), Status::ok);
  EXPECT_EQ(requests.size(), 1U);
}

TEST_P(DeferredListener, AnotherWorkerAcceptsWhileTheListenersIsIdleOrGone) {
  start();
  const Endpoint first = apply();
  const Endpoint second = apply();
  idle = {listening};
  expect_connected(first, *serving, *serving->accept(requests[0]));
  *listening = Worker();
  const Endpoint accepted = *serving->accept(requests[1]);
  expect_connected(second, *serving, accepted);
  EXPECT_EQ(status(*client, client->close(second)), Status::ok);
  EXPECT_EQ(status(*serving, serving->close(accepted)), Status::ok);
}

TEST_P(DeferredListener, TheHandlerItselfMayAnswer) {
  start();
  Endpoint accepted = Endpoint::none;
  const auto accept = [&](const Applicant& applicant) {
    accepted = *listening->accept(applicant.request);
    return true;
  };
  const Listener other = *listening->listen("127.0.0.1:0", accept, {.deferred = true});
  const Endpoint dialed = *client->connect("127.0.0.1:" + std::to_string(*listening->port(other)));
  EXPECT_EQ(status(*client, client->connected(dialed)), Status::ok);
  expect_connected(dialed, *listening, accepted);
}

TEST_P(DeferredListener, ARejectedClientLearnsTheReason) {
  start();
  const Endpoint first = apply();
  EXPECT_EQ(serving->reject(requests[0], "no room\nleft"), Status::ok);
  const Endpoint second = apply({.greeting = bytes_of_text("refuse me")});
  for (const Endpoint each : {first, second})
    EXPECT_EQ(status(*client, client->connected(each)), Status::rejected);
  EXPECT_TRUE(is_error(client->info(first)->error, Status::rejected, "no room"));
  EXPECT_EQ(client->info(first)->error.message.find('\n'), std::string::npos);
  EXPECT_EQ(serving->accept(requests[1]).status(), Status::invalid_argument);
  drive_until([&] { return count(*serving, "pending_connections") == 0; });
}

TEST_P(DeferredListener, ARequestIsAnsweredOnceAndOnlyInItsContext) {
  start();
  EXPECT_EQ(listening->listen("127.0.0.1:0", {}, {.deferred = true}).status(),
            Status::invalid_argument);
  const Endpoint dialed = apply();
  const Bytes too_long(max_greeting_bytes + 1);
  EXPECT_EQ(client->accept(requests[0]).status(), Status::invalid_argument);
  EXPECT_EQ(serving->accept(ConnectionRequest::none).status(), Status::invalid_argument);
  EXPECT_EQ(serving->accept(requests[0], too_long).status(), Status::invalid_argument);
  EXPECT_EQ(serving->reject(requests[0], text_of(too_long)), Status::invalid_argument);
  const Endpoint accepted = *serving->accept(requests[0]);
  EXPECT_EQ(listening->accept(requests[0]).status(), Status::invalid_argument);
  EXPECT_EQ(serving->reject(requests[0]), Status::invalid_argument);
  expect_connected(dialed, *serving, accepted);
}

TEST_P(DeferredListener, TheEndpointOfAClientThatHasGoneFails) {
  start();
  for (const bool goes_first : {true, false}) {
    const Endpoint dialed = apply();
    const auto leave = [&] { (void)client->wait(client->close(dialed, {.force = true})); };
    if (goes_first) leave();
    const Endpoint accepted = *serving->accept(requests.back());
    if (!goes_first) leave();
    EXPECT_EQ(status(*serving, serving->send(accepted, 1, {})), Status::peer_failed);
    (void)finish(*serving, serving->close(accepted));
    drive_until(
        [&] { return count(*serving, "endpoints") + count(*serving, "pending_connections") == 0; });
  }
}

TEST_P(DeferredListener, AClientFailsIfItsEndpointIsClosedBeforeItOpens) {
  start();
  const Endpoint dialed = apply();
  EXPECT_EQ(status(*serving, serving->close(*serving->accept(requests[0]), {.force = true})),
            Status::ok);
  EXPECT_EQ(status(*client, client->connected(dialed)), Status::peer_failed);
}

TEST_P(DeferredListener, AClientFailsOnceTheContextHasGone) {
  start();
  const Endpoint dialed = apply();
  *listening = Worker();
  *serving = Worker();
  EXPECT_EQ(status(*client, client->connected(dialed)), Status::unreachable);
}

TEST_P(DeferredListener, OnlyAClientWithTheKeyReachesTheHandler) {
  start({}, "open sesame");
  const Endpoint stranger = *client->connect(where, {.key = "open"});
  EXPECT_EQ(status(*client, client->connected(stranger)), Status::rejected);
  EXPECT_TRUE(requests.empty());
  const Endpoint dialed = apply({.key = "open sesame"});
  expect_connected(dialed, *serving, *serving->accept(requests[0]));
}

TEST_P(DeferredListener, AClientBeyondTheLimitWaitsForItsTurn) {
  start({{"pending_connections", "2"}});
  apply();
  apply();
  const Endpoint third = *client->connect(where);
  const Deadline soon{client->now() + std::chrono::milliseconds(20)};
  EXPECT_EQ(status(*client, client->connected(third, soon)), Status::timed_out);
  EXPECT_EQ(requests.size(), 2U);
  EXPECT_EQ(serving->reject(requests[0]), Status::ok);
  drive_until([&] { return requests.size() == 3; });
  expect_connected(third, *serving, *serving->accept(requests[2]));
}

// A worker has at most 128 handshakes with one listener under way.
TEST_P(DeferredListener, AServerMayHearFromAllItsClientsBeforeItAnswersAny) {
  start();
  std::vector<Endpoint> dialed(140);
  for (Endpoint& each : dialed) each = *client->connect(where);
  drive_until([&] { return requests.size() == dialed.size(); });
  for (const ConnectionRequest each : requests) EXPECT_EQ(serving->reject(each), Status::ok);
  for (const Endpoint each : dialed)
    EXPECT_EQ(status(*client, client->connected(each)), Status::rejected);
}

using DeferredListenerOnTcp = DeferredListener;
INSTANTIATE_TEST_SUITE_P(, DeferredListenerOnTcp, testing::Values("tcp"),
                         [](const auto& transport) { return transport.param; });

TEST_P(DeferredListenerOnTcp, AnEndpointReconnectsToTheWorkerThatHasAcceptedIt) {
  start();
  const Endpoint dialed = apply();
  const Endpoint accepted = *serving->accept(requests[0]);
  expect_connected(dialed, *serving, accepted);
  for (const bool has_listener : {true, false}) {
    if (!has_listener) *listening = Worker();
    EXPECT_GT(reset_tcp_connections(), 0U);
    expect_connected(dialed, *serving, accepted);
  }
  EXPECT_GE(count(*client, "reconnects") + count(*client, "failovers"), 2U);
  EXPECT_EQ(requests.size(), 1U);
}

}  // namespace
}  // namespace keel::test
