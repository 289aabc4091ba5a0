// Fails each call of a verb, and each request, in the whole life of an endpoint.
#include <cerrno>

#include "transports/ib/faults/flow.hpp"

namespace keel::test {
namespace {

using verbs_model::Verb;

class IbSweep : public IbModelRig {
 protected:
  // Repeats until a run ends before its fault has struck. Polls are too many to fail each one.
  void sweep(const std::function<void(std::uint64_t)>& inject, bool skips = false) {
    std::uint64_t nth = 1;
    for (bool has_fired = true; has_fired && !HasFailure(); nth += skips ? 1 + nth / 8 : 1) {
      SCOPED_TRACE(testing::Message() << "number " << nth);
      model->set_seed(nth);
      model->set_behaviour({.retry_time = 5ms, .destroy_removes_completions = nth % 2 == 0});
      inject(nth);
      const bool was_smooth = live();
      has_fired = !model->fault_pending();
      EXPECT_TRUE(has_fired || was_smooth);
      finish();
    }
    EXPECT_GT(nth, 3U);
  }

  void sweep(Verb verb, int error) {
    limit_status_ = error == ENOMEM ? Status::limit_reached : Status::peer_failed;
    sweep([&](std::uint64_t nth) { model->fail_call(verb, nth, error); }, verb == Verb::poll_cq);
  }

  Settings settings_{
      {"ib_receive_memory", "0"}, {"ib_pin_threshold", "16KiB"}, {"log_level", "off"}};

 private:
  // True if nothing has gone wrong.
  bool live() {
    Side& client = add_side(settings_);
    Side& server = add_side(settings_);
    const Link link = try_connect(client, server);
    const bool is_smooth = link.far.endpoint != Endpoint::none && use(link);
    const Status closed = await(link.near, link.near->close(link.near.endpoint));
    for (const Endpoint each : server.accepted) await({&server, each}, server.worker.close(each));
    drive_until([&] { return client.count("endpoints") + server.count("endpoints") == 0; });
    EXPECT_EQ(client.count("requests") + server.count("requests"), 0U);
    EXPECT_EQ(client.count("protocol_errors") + server.count("protocol_errors"), 0U);
    return is_smooth && closed == Status::ok;
  }

  bool use(const Link& link) {
    const auto [near, far] = link;
    const std::vector<Flow> flows = start_flows(link, 20 * kib);
    await_flows(*this, flows);
    for (const Flow& flow : flows) flow.expect_truth({Status::peer_failed, limit_status_});

    Bytes& word = far.side->keep(Bytes(8));
    const RemoteKey stale = far.side->stale_key(word);
    const RemoteKey key = far.side->open(word);
    const Outcome& denied =
        near.side->watch(near->get(near.endpoint, stale, 0, near.side->keep(blank(8))));
    const Atomic one = Atomic::of(AtomicOp::add, std::uint64_t{1});
    const Status added =
        await(near, near->atomic(near.endpoint, key, 0, one, near.side->keep(blank(8)).data()));
    EXPECT_TRUE(await(denied) == Status::invalid_key || denied.cause == Status::peer_failed ||
                denied.cause == limit_status_)
        << denied.cause;
    EXPECT_TRUE(added != Status::ok || word[0] == std::byte{1});
    return added == Status::ok && denied.status == Status::invalid_key &&
           near.info().transport == "ib" && std::ranges::all_of(flows, &Flow::has_succeeded);
  }

  Status limit_status_ = Status::peer_failed;  // only a lack of memory may pass for a limit
};

TEST_F(IbSweep, EachVerbThatCreates) {
  for (const int error : {ENOMEM, EIO}) sweep(Verb::any_creating, error);
}

TEST_F(IbSweep, EachQuery) {
  for (const Verb verb : {Verb::query_device, Verb::query_port, Verb::query_gid}) sweep(verb, EIO);
}

TEST_F(IbSweep, EachChangeOfState) { sweep(Verb::modify_qp, EINVAL); }

TEST_F(IbSweep, EachPost) {
  for (const Verb verb : {Verb::post_send, Verb::post_srq_recv}) sweep(verb, ENOMEM);
  settings_.push_back(no_reconnect);
  sweep(Verb::post_send, ENOMEM);
}

TEST_F(IbSweep, PollsAndEachArming) {
  for (const Verb verb : {Verb::poll_cq, Verb::req_notify_cq}) sweep(verb, EIO);
}

TEST_F(IbSweep, EachRequest) {
  settings_.push_back(no_reconnect);  // failover_test.cpp has this sweep with it on
  sweep([](std::uint64_t nth) { model->fail_request(nth, IBV_WC_RETRY_EXC_ERR); });
}

}  // namespace
}  // namespace keel::test
