// The contexts of a world's and an overlay's workers, and their deferred listeners.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

/// A client that has applied to a deferred listener, which has yet to answer.
class SimulatedDeferredListener : public testing::Test {
 protected:
  SimulatedDeferredListener() {
    const auto keep = [this](const Applicant& applicant) {
      requests_.push_back(applicant.request);
      return true;
    };
    EXPECT_TRUE(server_.listen(":1", keep, {.deferred = true}));
    world_.run_for(1h);
  }

  std::vector<ConnectionRequest> requests_;
  sim::World world_{1};
  Worker& client_ = world_.add_worker("client");
  Worker& server_ = world_.add_worker("server");
  const Endpoint endpoint_ = client_.connect("server:1").value();
};

TEST_F(SimulatedDeferredListener, AClientWhoseConnectionIsResetAppliesAgain) {
  world_.reset(client_, server_);
  world_.run();
  ASSERT_EQ(requests_.size(), 2);
  const Endpoint lost = server_.accept(requests_[0]).value();
  const Endpoint accepted = server_.accept(requests_[1]).value();
  EXPECT_EQ(server_.wait(server_.connected(lost)).status, Status::peer_failed);
  EXPECT_EQ(server_.wait(server_.connected(accepted)).status, Status::ok);
  EXPECT_EQ(client_.wait(client_.connected(endpoint_)).status, Status::ok);
}

TEST_F(SimulatedDeferredListener, ACrashFailsAWaitingClientThoughTheContextIsKept) {
  const Context kept = server_.context().value();
  ASSERT_EQ(requests_.size(), 1);
  world_.crash(server_);
  EXPECT_EQ(client_.wait(client_.connected(endpoint_)).status, Status::unreachable);
}

TEST(SimulatedContext, MakesNoRealWorker) {
  sim::World world(1);
  const Context context = world.add_worker("a").context().value();
  EXPECT_TRUE(is_error(context.create_worker().error(), Status::unsupported, "add_worker"));
  sim::Overlay overlay;
  EXPECT_THROW(overlay.add_worker(context), Exception);
}

TEST(OverlaysContext, AnotherOfItsWorkersAcceptsAClientAndRidesOutAReset) {
  const Context context =
      Context::create({{"transports", "tcp"}, {"tcp_interfaces", "lo"}}).value();
  sim::Overlay overlay;
  Worker& listening = overlay.add_worker(context);
  Worker& accepting = overlay.add_worker(context);
  Worker& client = overlay.add_worker(context);
  const auto hand_over = [&](const Applicant& applicant) {
    return static_cast<bool>(accepting.accept(applicant.request));
  };
  const Listener listener = listening.listen("127.0.0.1:0", hand_over, {.deferred = true}).value();
  const std::string port = std::to_string(listening.port(listener).value());
  const Endpoint endpoint = client.connect("127.0.0.1:" + port).value();
  bool was_reset = false;
  overlay.add_rule(accepting, {.when = sim::When::before_receive,
                               .packet = "eager_tag",
                               .fault = sim::Fault::reset,
                               .then = [&] { was_reset = true; }});
  (void)client.send(endpoint, 1, {});

  const auto limit = std::chrono::steady_clock::now() + 30s;
  while (!accepting.probe({.tag = 1}).value()) {
    ASSERT_LT(std::chrono::steady_clock::now(), limit);
    for (Worker* each : {&listening, &accepting, &client}) each->progress();
  }
  EXPECT_TRUE(was_reset);
}

}  // namespace
}  // namespace keel::test
