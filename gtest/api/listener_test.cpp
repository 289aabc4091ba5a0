// Connecting by host and port to a listener, which accepts or rejects.
#include "support/scenario.hpp"
#include "support/simulated_launcher.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Listening, every_setup());
KEEL_SCENARIOS(RealListening, real_setups());

constexpr std::string_view loopback = "127.0.0.1:0";

// Tells the other role the port, which it gets from `listening_at`.
Listener listen_and_tell(Role& me, std::string_view where, AcceptHandler on_accept = {},
                         const ListenOptions& options = {}) {
  const Listener listener = me.worker.listen(where, std::move(on_accept), options).value();
  const std::uint16_t port = me.worker.port(listener).value();
  EXPECT_NE(port, 0);
  me.exchange(port);
  return listener;
}

std::string listening_at(Role& me, const std::string& host) {
  return host + ":" + std::to_string(me.exchange());
}

std::string listening_at(Role& me) {
  const bool is_simulated = Scenario::GetParam().transport == "sim";
  return listening_at(me, is_simulated ? simulated_host(me.other) : "127.0.0.1");
}

std::vector<Script> listen_and_connect(const std::string& listen_on, const std::string& connect_to,
                                       const std::string& transport) {
  return {[=](Role& me) {
            listen_and_tell(me, listen_on + ":0");
            me.peer = me.receive(1, large_bytes).source;
            EXPECT_EQ(me.info().transport, transport);
            me.exchange_messages();
          },
          [=](Role& me) {
            me.peer = me.worker.connect(listening_at(me, connect_to)).value();
            me.send(1, large_bytes);
            EXPECT_EQ(me.info().transport, transport);
            me.exchange_messages();
          }};
}

TEST_P(RealListening, AClientConnectsByIpv4AndByName) {
  run_unconnected(listen_and_connect("127.0.0.1", "127.0.0.1", transport()));
  run_unconnected(listen_and_connect("127.0.0.1", "localhost", transport()));
  run_unconnected(listen_and_connect("localhost", "localhost", transport()));
  run_unconnected(listen_and_connect("", "127.0.0.1", transport()));
}

TEST_P(RealListening, AClientConnectsByIpv6) {
  KEEL_SKIP_WITHOUT(make_worker().listen("[::1]:0").ok(), "IPv6 on the loopback interface");
  run_unconnected(listen_and_connect("[::1]", "[::1]", transport()));
  run_unconnected(listen_and_connect("", "[::1]", transport()));
}

TEST_P(RealListening, ItGivesTheBestTransportThatBothSidesAllow) {
  for (const std::size_t limited : {0U, 1U}) {
    set("transports", transport() == "ib" ? "all" : "shm,tcp");
    set(limited, "transports", transport());
    run_unconnected(listen_and_connect("127.0.0.1", "127.0.0.1", transport()));
  }
}

TEST_P(Listening, TheHandlerSeesTheGreetingAndMaySendAtOnce) {
  run_unconnected(
      {[](Role& me) {
         listen_and_tell(me, loopback, [&](const Applicant& applicant) {
           EXPECT_EQ(applicant.greeting.size(), max_greeting_bytes);
           EXPECT_TRUE(is_pattern(applicant.greeting, 5));
           EXPECT_NE(applicant.remote, "");
           me.peer = applicant.endpoint;
           me.watch(me.post_send(1, 8));
           me.watch(me.post_send(2, large_bytes));
           return true;
         });
         const Endpoint source = me.receive(3, 8).source;
         EXPECT_EQ(source, me.peer);
         me.disconnect();
         me.until([&] { return me.info().state == EndpointState::closed; });
         EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
       },
       [](Role& me) {
         const std::string where = listening_at(me);
         me.peer = me.worker.connect(where, {.greeting = pattern(max_greeting_bytes, 5)}).value();
         me.receive(1, 8);
         me.receive(2, large_bytes);
         me.send(3, 8);
         EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
       }});
}

TEST_P(Listening, ARejectedClientIsToldAndDeliversNothing) {
  run_unconnected({[](Role& me) {
                     const Watched* unsent = nullptr;
                     listen_and_tell(me, loopback, [&](const Applicant& applicant) {
                       if (text_of(applicant.greeting) == "please") return true;
                       unsent = &me.watch(me.worker.send(applicant.endpoint, 1, {}));
                       return false;
                     });
                     me.receive(1, 5);
                     ASSERT_NE(unsent, nullptr);
                     EXPECT_NE(unsent->completion.status, Status::ok);
                     EXPECT_EQ(me.counter("endpoints"), 1U);
                   },
                   [](Role& me) {
                     const std::string where = listening_at(me);
                     me.peer = me.worker.connect(where).value();
                     EXPECT_EQ(me.status(me.post_send(1, 8)), Status::rejected);
                     EXPECT_TRUE(is_error(me.disconnect().error, Status::rejected, where));
                     me.peer =
                         me.worker.connect(where, {.greeting = bytes_of_text("please")}).value();
                     me.send(1, 5);
                   }});
}

TEST_P(Listening, OnlyAClientWithTheKeyReachesTheHandler) {
  run_unconnected(
      {[](Role& me) {
         int applicants = 0;
         const auto count = [&](const Applicant&) { return ++applicants > 0; };
         listen_and_tell(me, loopback, count, {.key = std::string("open sesame")});
         me.receive(1, 8);
         EXPECT_EQ(applicants, 1);
       },
       [](Role& me) {
         const std::string where = listening_at(me);
         for (const std::string key : {"", "open sesam", "open sesame ", "Open sesame"}) {
           me.peer = me.worker.connect(where, {.key = key}).value();
           EXPECT_EQ(me.status(me.post_send(1, 9)), Status::rejected);
           EXPECT_TRUE(is_error(me.info().error, Status::rejected, "key"));
         }
         me.peer = me.worker.connect(where, {.key = std::string("open sesame")}).value();
         me.send(1, 8);
       }});
}

TEST_P(Listening, EachConnectMakesAnEndpointOfItsOwn) {
  constexpr Tag count = 20;
  run_unconnected({[](Role& me) {
                     listen_and_tell(me, loopback);
                     for (Tag tag = 0; tag < count; ++tag) {
                       me.peer = me.receive(tag, 8).source;
                       me.send(tag, 8);
                     }
                     me.until([&] { return me.counter("endpoints") == 0; });
                   },
                   [](Role& me) {
                     const std::string where = listening_at(me);
                     std::vector<Endpoint> endpoints;
                     for (Tag tag = 0; tag < count; ++tag) {
                       me.peer = endpoints.emplace_back(me.worker.connect(where).value());
                       me.watch(me.post_send(tag, 8));
                     }
                     for (Tag tag = 0; tag < count; ++tag) {
                       EXPECT_EQ(me.receive(tag, 8).source, endpoints[tag]);
                       EXPECT_EQ(me.status(me.worker.close(endpoints[tag])), Status::ok);
                     }
                   }});
}

TEST_P(Listening, AHandlerMayCloseItsListenerAndTheAcceptedEndpointGoesOn) {
  run_unconnected({[](Role& me) {
                     Listener listener = Listener::none;
                     listener = me.worker
                                    .listen(loopback,
                                            [&](const Applicant& applicant) {
                                              EXPECT_EQ(me.worker.close(listener), Status::ok);
                                              me.peer = applicant.endpoint;
                                              return true;
                                            })
                                    .value();
                     me.exchange(me.worker.port(listener).value());
                     me.until([&] { return me.peer != Endpoint::none; });
                     me.exchange_messages();
                     EXPECT_EQ(me.worker.close(listener), Status::invalid_argument);
                     EXPECT_EQ(me.worker.port(listener).status(), Status::invalid_argument);
                   },
                   [](Role& me) {
                     me.peer = me.worker.connect(listening_at(me)).value();
                     me.exchange_messages();
                   }});
}

TEST_P(Listening, AClientThatWaitsIsToldWhenTheListenerCloses) {
  run_unconnected({[](Role& me) {
                     const Listener listener = listen_and_tell(me, loopback);
                     me.idle_between_barriers();
                     EXPECT_EQ(me.worker.close(listener), Status::ok);
                   },
                   [](Role& me) {
                     const std::string where = listening_at(me);
                     me.barrier();
                     me.peer = me.worker.connect(where).value();
                     me.worker.progress();
                     me.barrier();
                     EXPECT_TRUE(is_error(me.disconnect().error, Status::unreachable, where));
                   }});
}

TEST_P(Listening, AHandlerThatThrowsRejectsItsClient) {
  run_unconnected({[](Role& me) {
                     const auto fail = [](const Applicant&) -> bool {
                       throw std::domain_error("no");
                     };
                     listen_and_tell(me, loopback, fail);
                     me.idle_barrier();
                     EXPECT_THROW(me.until([] { return false; }), std::domain_error);
                   },
                   [](Role& me) {
                     const std::string where = listening_at(me);
                     me.barrier();
                     me.peer = me.worker.connect(where).value();
                     EXPECT_EQ(me.status(me.worker.connected(me.peer)), Status::rejected);
                   }});
}

TEST_P(Listening, AWorkerConnectsToItsOwnListener) {
  run_unconnected({[](Role& me) {
    const std::uint16_t port = me.worker.port(me.worker.listen(loopback).value()).value();
    const std::string where = "127.0.0.1:" + std::to_string(port);
    const Endpoint client = me.peer = me.worker.connect(where).value();
    me.send(1, 8);
    me.peer = me.receive(1, 8).source;
    const Incoming reply = me.post_receive({.tag = 2, .source = client}, large_bytes);
    me.send(2, large_bytes);
    me.expect(reply, 2, large_bytes);
  }});
}

TEST(ListenerPort, OneThatIsTakenIsNamedInTheError) {
  Worker worker = make_worker();
  const std::string port = std::to_string(worker.port(worker.listen(loopback).value()).value());
  const Result<Listener> second = worker.listen("127.0.0.1:" + port);
  ASSERT_FALSE(second.ok());
  EXPECT_TRUE(is_error(second.error(), second.status(), port));
}

TEST(ListenerPort, AMalformedOneIsRefusedAtOnce) {
  Worker worker = make_worker();
  // Even if the parser wrongly accepted one of these, it would lead to this worker's own listener.
  const int number = worker.port(worker.listen(loopback).value()).value();
  const std::string port = std::to_string(number);
  for (const std::string& where :
       {std::string(), std::string("127.0.0.1"), std::string("127.0.0.1:"), "127.0.0.1:-" + port,
        "127.0.0.1:" + port + "x", "127.0.0.1:" + std::to_string(number + 65'536),
        "[127.0.0.1:" + port}) {
    EXPECT_TRUE(is_error(worker.connect(where).error(), Status::invalid_argument)) << where;
  }
  for (const char* where : {"127.0.0.1:x", "127.0.0.1:65536", "127.0.0.1:-1", "[::1:0"}) {
    EXPECT_TRUE(is_error(worker.listen(where).error(), Status::invalid_argument)) << where;
  }
  const Bytes greeting(max_greeting_bytes + 1);
  EXPECT_TRUE(is_error(worker.connect("127.0.0.1:" + port, {.greeting = greeting}).error(),
                       Status::invalid_argument, "greeting"));
  EXPECT_EQ(worker.counter("endpoints").value(), 0U);
}

}  // namespace
}  // namespace keel::test
