// Each allocation of setting up a connection fails in turn, on either side.
#include "support/allocator.hpp"
#include "wireup/pair.hpp"

namespace keel::test {
namespace {

class ShortOfMemory : public testing::TestWithParam<WireupCase> {
 protected:
  // The connection opens or fails with one of `statuses`, and afterwards nothing is left of it.
  bool try_connecting(AllocationFault& fault, bool is_client_short,
                      std::initializer_list<Status> statuses) {
    const auto as_client = [&](auto call) { return is_client_short ? fault.during(call) : call(); };
    const auto as_server = [&](auto call) { return is_client_short ? call() : fault.during(call); };
    const auto drive = [&] {
      as_client([&] { return client_.progress(); });
      as_server([&] { return server_.progress(); });
    };
    const Result<Endpoint> endpoint = as_client([&] { return destination_.dial(client_); });
    Error error = endpoint.error();
    if (endpoint) {
      EXPECT_TRUE(repeat_until(drive, [&] { return !is_connecting(client_, *endpoint); }));
      error = client_.info(*endpoint)->error;
      (void)client_.close(*endpoint, {.force = true});
    }
    if (error.status != Status::ok) {
      EXPECT_TRUE(fault.has_fired()) << error.message;
      EXPECT_NE(std::ranges::find(statuses, error.status), statuses.end())
          << error.status << ": " << error.message;
    }
    fault.end();
    EXPECT_TRUE(repeat_until(drive, [&] { return held(client_) + held(server_) == 0; }));
    return !HasFailure();
  }
  static std::uint64_t held(Worker& worker) {
    return worker.counter("endpoints").value() + worker.counter("pending_connections").value();
  }

  Context context_ = local_context(std::get<0>(GetParam()));
  Worker client_ = context_.create_worker().value();
  Worker server_ = context_.create_worker().value();
  Destination destination_{server_, std::get<1>(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(Over, ShortOfMemory, every_wireup_case, wireup_case_name);

TEST_P(ShortOfMemory, AClientConnectsOrGetsLimitReached) {
  EXPECT_GT(fail_each_allocation([&](AllocationFault& fault) {
              return try_connecting(fault, true, {Status::limit_reached});
            }),
            0U);
}

TEST_P(ShortOfMemory, AServerAcceptsOrTellsItsClient) {
  EXPECT_GT(fail_each_allocation([&](AllocationFault& fault) {
              return try_connecting(fault, false, {Status::limit_reached});
            }),
            0U);
}

// `call` gives a value, or else `limit_reached`.
template <class Call>
bool succeeds(AllocationFault& fault, Call call) {
  const Status status = fault.during([&] { return call().status(); });
  EXPECT_TRUE(status == Status::ok || (status == Status::limit_reached && fault.has_fired()))
      << status;
  return status == Status::ok;
}

TEST(SetUpShortOfMemory, AContextAndAWorkerAreMadeOrRefused) {
  const Settings settings{{"log_level", "off"}};
  const Context context = local_context("shm,tcp");
  EXPECT_GT(fail_each_allocation([&](AllocationFault& fault) {
              (void)succeeds(fault, [&] { return Context::create(settings); });
              (void)succeeds(fault,
                             [&] { return context.create_worker({.progress_thread = true}); });
              return !testing::Test::HasFailure();
            }),
            0U);
}

TEST(SetUpShortOfMemory, AWorkerThatCouldNotOpenItsSocketsCanDoSoLater) {
  const Context context = local_context("shm,tcp");
  Worker client = context.create_worker().value();
  EXPECT_GT(fail_each_allocation([&](AllocationFault& fault) {
              Worker server = context.create_worker().value();
              (void)succeeds(fault, [&] { return server.listen("127.0.0.1:0"); });
              (void)succeeds(fault, [&] { return server.address(); });
              (void)succeeds(fault, [&] { return server.short_address(); });
              const Endpoint endpoint = client.connect(server.address().value()).value();
              EXPECT_TRUE(repeat_until([&] { client.progress(), server.progress(); },
                                       [&] { return !is_connecting(client, endpoint); }));
              EXPECT_EQ(client.info(endpoint)->transport, "shm");
              (void)client.close(endpoint, {.force = true});
              return !testing::Test::HasFailure();
            }),
            0U);
}

TEST(SetUpShortOfMemory, TheTableStaysDense) {
  const Context context = local_context("shm");
  Worker one = context.create_worker().value();
  Worker other = context.create_worker().value();
  const std::array addresses{one.address().value(), other.address().value(),
                             one.short_address().value(), one.address().value()};
  EXPECT_GT(fail_each_allocation([&](AllocationFault& fault) {
              Worker worker = context.create_worker().value();
              std::uint32_t count = 0;
              for (const Address& address : addresses) {
                if (!succeeds(fault, [&] { return worker.insert(address); })) continue;
                EXPECT_EQ(worker.lookup(Peer{count++}).value(), address);
              }
              const Status removed = fault.during([&] { return worker.remove(Peer{0}); });
              EXPECT_EQ(worker.insert(addresses[1]).value(),
                        Peer{removed == Status::ok ? 0 : count});
              return !testing::Test::HasFailure();
            }),
            0U);
}

}  // namespace
}  // namespace keel::test
