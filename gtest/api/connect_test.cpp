// Connecting by a packed address, and which transport that chooses.
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Connect, every_setup());
KEEL_SCENARIOS(TransportChoice, real_setups());

TEST_P(Connect, SendsMayBePostedAtOnceAndKeepTheirOrder) {
  const std::vector<std::size_t> sizes{8, large_bytes, 0, 5000};
  run_unconnected({[&](Role& me) {
                     me.peer = me.worker.connect(me.addresses[1]).value();
                     EXPECT_EQ(me.info().state, EndpointState::connecting);
                     EXPECT_EQ(me.info().transport, "");
                     EXPECT_EQ(me.info().eager_limit_bytes, 0U);
                     for (const std::size_t size : sizes) me.watch(me.post_send(1, size));
                     me.send(1, 1);
                     EXPECT_EQ(me.info().state, EndpointState::open);
                     EXPECT_EQ(me.info().transport, transport());
                     EXPECT_NE(me.info().remote, "");
                     me.until([&] { return me.counter("requests") == 0; });
                   },
                   [&](Role& me) {
                     for (const std::size_t size : sizes) me.receive(1, size);
                     me.receive(1, 1);
                   }});
}

TEST_P(Connect, TwoWorkersShareOneEndpointWhoeverAsksAndHoweverOften) {
  run_unconnected({[](Role& me) {
                     me.peer = me.worker.connect(me.addresses[1]).value();
                     EXPECT_EQ(me.worker.connect(me.addresses[1]).value(), me.peer);
                     me.send(1, 8);
                     EXPECT_EQ(me.connect(1), me.peer);
                     EXPECT_EQ(me.worker.address().value(), me.addresses[0]);
                     me.exchange_messages();
                     EXPECT_EQ(me.counter("endpoints"), 1U);
                   },
                   [](Role& me) {
                     me.peer = me.receive(1, 8).source;
                     EXPECT_EQ(me.connect(0), me.peer);
                     me.exchange_messages();
                     EXPECT_EQ(me.counter("endpoints"), 1U);
                   }});
}

TEST_P(Connect, SimultaneousConnectsAlwaysGiveOneWorkingEndpoint) {
  const Script script = [](Role& me) {
    for (Tag round = 0; round < 60 && !HasFailure(); ++round) {
      SCOPED_TRACE(round);
      me.idle_barrier();
      // The sides take turns to start late, so that the two connects cross at different steps.
      for (Tag step = 0; round % 2 == me.rank && step < round / 2 % 4; ++step) {
        me.worker.wait(std::chrono::microseconds(50));
      }
      me.peer = me.worker.connect(me.addresses[me.other]).value();
      me.watch(me.post_send(round, 1));
      me.watch(me.post_send(round, 2));
      EXPECT_EQ(me.receive(round, 1).source, me.peer);
      EXPECT_EQ(me.receive(round, 2).source, me.peer);
      EXPECT_EQ(me.counter("endpoints"), 1U);
      me.barrier();
      EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
      me.barrier();
    }
    EXPECT_EQ(me.counter("endpoints_failed"), 0U);
  };
  run_unconnected({script, script});
}

TEST_P(Connect, EveryWorkerOfAGroupMayConnectToEveryOtherAtOnce) {
  constexpr std::size_t count = 5;
  run_unconnected(std::vector<Script>(count, [](Role& me) {
    std::vector<Endpoint> endpoints;
    for (const Address& address : me.addresses) {
      me.peer = endpoints.emplace_back(me.worker.connect(address).value());
      me.watch(me.post_send(me.rank, large_bytes));
    }
    for (Tag from = 0; from < count; ++from) {
      EXPECT_EQ(me.receive(from, large_bytes).source, endpoints[from]);
    }
    me.until([&] { return me.counter("requests") == 0; });
    EXPECT_EQ(me.counter("endpoints_failed"), 0U);
  }));
}

TEST_P(Connect, AWorkerConnectsToItself) {
  run_unconnected({[](Role& me) {
    me.peer = me.connect(0);
    EXPECT_EQ(me.info().transport, "self");
    EXPECT_EQ(me.connect(0), me.peer);
    for (const std::size_t size : threshold_sizes(me.info().eager_limit_bytes)) {
      const Request send = me.post_send(size, size);
      EXPECT_EQ(me.receive(size, size).source, me.peer);
      EXPECT_EQ(me.status(send), Status::ok);
    }
    const Request unwanted = me.post_send(1, large_bytes);
    me.arrival({.tag = 1});
    me.worker.cancel(unwanted);
    EXPECT_EQ(me.status(unwanted), Status::cancelled);
    EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
    EXPECT_EQ(me.counter("endpoints"), 0U);
    me.peer = me.connect(0);
    me.exchange_messages();
  }});
}

TEST_P(Connect, AfterACloseEitherSideConnectsAnew) {
  for (const bool force : {false, true}) {
    run_both([force](Role& me) {
      for (Tag round = 0; round < 8; ++round) {
        const Endpoint old = me.peer;
        const bool closes = round % 2 == me.rank;
        if (!closes) me.until([&] { return me.info().state != EndpointState::open; });
        me.finish(me.worker.close(old, {.force = force && closes}));
        if (round / 2 % 2 == me.rank) {
          me.peer = me.worker.connect(me.addresses[me.other]).value();
          me.send(round, 8);
        } else {
          me.receive(round, 8);
          me.peer = me.connect(me.other);
        }
        EXPECT_NE(me.peer, old);
        me.exchange_messages();
        me.barrier();
      }
    });
  }
}

TEST_P(Connect, ANewConnectionReplacesOneThatThePeerStillThinksOpen) {
  run(
      [](Role& me) {
        me.finish(me.worker.close(me.peer, {.force = true}));
        me.peer = me.worker.connect(me.addresses[1]).value();
        const Request send = me.post_send(1, large_bytes);
        me.barrier();
        EXPECT_EQ(me.status(send), Status::ok);
      },
      [](Role& me) {
        me.idle_barrier();
        EXPECT_NE(me.receive(1, large_bytes).source, me.peer);
        EXPECT_EQ(me.disconnect().endpoint, me.peer);
      });
}

TEST_P(Connect, AWorkerThatHasGoneIsUnreachable) {
  run_unconnected({[](Role& me) {
                     me.barrier();
                     me.peer = me.worker.connect(me.addresses[1]).value();
                     EXPECT_EQ(me.status(me.post_send(1, large_bytes)), Status::unreachable);
                     EXPECT_EQ(me.status(me.worker.connected(me.peer)), Status::unreachable);
                     EXPECT_TRUE(is_error(me.disconnect().error, Status::unreachable));
                   },
                   [](Role& me) {
                     me.worker = Worker();
                     me.barrier();
                   }});
}

TEST_P(TransportChoice, TheBestTransportThatBothSidesAllowIsChosen) {
  for (const std::size_t limited : {0U, 1U}) {
    set("transports", transport() == "ib" ? "all" : "shm,tcp");
    set(limited, "transports", transport());
    run_both([](Role& me) { me.exchange_messages(); });
  }
}

TEST_P(TransportChoice, WithNoTransportInCommonTheErrorNamesTheSetting) {
  set(0, "transports", transport());
  set(1, "transports", transport() == "shm" ? "tcp" : "shm");
  run_unconnected({[](Role& me) {
                     const Result<Endpoint> endpoint = me.worker.connect(me.addresses[1]);
                     const Error error = endpoint ? me.disconnect().error : endpoint.error();
                     EXPECT_TRUE(is_error(error, Status::unreachable, "KEEL_TRANSPORTS"));
                   },
                   [](Role&) {}});
}

TEST(TransportVariable, KeelTransportsLimitsTheChoiceUnlessTheProgramSaysOtherwise) {
  const auto chosen = [](const Settings& settings) {
    Worker client = make_worker(settings);
    Worker server = make_worker({{"transports", "shm,tcp"}});
    const Endpoint endpoint = client.connect(server.address().value()).value();
    const TimePoint limit = client.now() + wait_limit;
    while (client.info(endpoint)->state == EndpointState::connecting && client.now() < limit) {
      server.progress();
      client.wait(std::chrono::milliseconds(1));
    }
    return std::string(client.info(endpoint)->transport);
  };
  // This runs in a child process, so that changing the environment affects no other test.
  const auto body = [&](Worker&, OobChannel&) {
    setenv("KEEL_TRANSPORTS", "tcp", 1);
    EXPECT_EQ(chosen({}), "tcp");
    EXPECT_EQ(chosen({{"transports", "shm"}}), "shm");
    setenv("KEEL_TRANSPORTS", "shm,tcp", 1);
    EXPECT_EQ(chosen({}), "shm");
    setenv("KEEL_TRANSPORTS", "pigeon", 1);
    EXPECT_TRUE(is_error(Context::create().error(), Status::invalid_argument, "KEEL_TRANSPORTS"));
  };
  run_in_processes(std::vector<Participant>{{{}, {}, body}});
}

}  // namespace
}  // namespace keel::test
