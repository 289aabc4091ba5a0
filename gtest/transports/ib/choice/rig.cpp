// Switches the model between hosts, and connects their workers.
#include "transports/ib/choice/rig.hpp"

#include <poll.h>

#include <algorithm>

namespace keel::test {
namespace {

void enter(const Host& host) {
  if (host.devices) verbs_model::find()->set_devices(*host.devices);
  if (host.before_each_call) host.before_each_call();
}

}  // namespace

void OnAnyDevice::SetUp() {
  if (verbs_model::Control* model = verbs_model::find()) return model->reset();
  const TransportInfo ib = query_of({});
  KEEL_SKIP_WITHOUT(ib.usable, "an RDMA device, or the model of one: " + ib.reason);
}

void OnAnyDevice::TearDown() {
  verbs_model::Control* model = verbs_model::find();
  if (model == nullptr) return;
  EXPECT_EQ(model->take_violations(), std::vector<std::string>());
  EXPECT_TRUE(model->statistics().live == verbs_model::LiveObjects());
}

void OnModel::SetUp() {
  if (verbs_model::find() == nullptr) GTEST_SKIP() << "this runs only on the model of a device";
  OnAnyDevice::SetUp();
}

void drive(const std::vector<Party*>& parties, const std::function<bool()>& condition) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  for (std::vector<pollfd> idle; !condition(); idle.clear()) {
    if (std::chrono::steady_clock::now() > limit) {
      std::string message = "the condition never came to hold";
      for (Party* party : parties) message += "\n" + party->describe();
      throw std::runtime_error(message);
    }
    for (Party* party : parties) {
      if (party->take_turn()) idle.push_back({party->descriptor(), POLLIN, 0});
    }
    if (idle.size() == parties.size()) poll(idle.data(), idle.size(), 1);
  }
}

Settings settings_with(const Settings& more) {
  Settings all{{"tcp_interfaces", "lo"}, {"transports", "ib,tcp"}, {"log_level", "off"}};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

Host infiniband_host(std::uint8_t number, const DeviceChange& change) {
  verbs_model::Device device = verbs_model::infiniband_device("ib0", number);
  if (change) change(device);
  return {Devices{device}};
}

Host roce_host(std::uint8_t number, const std::vector<verbs_model::Gid>& gids) {
  verbs_model::Device device = verbs_model::roce_device("roce0", number);
  if (!gids.empty()) device.ports[0].gids = gids;
  return {Devices{device}};
}

Host with(Host host, const Settings& more) {
  host.settings.insert(host.settings.end(), more.begin(), more.end());
  return host;
}

TransportInfo query_of(const Host& host) {
  enter(host);
  const std::vector<TransportInfo> all = transports(*Context::create(settings_with(host.settings)));
  return *std::ranges::find(all, "ib", &TransportInfo::name);
}

Side::Side(Host host) : host_(std::move(host)) {
  enter(host_);
  worker_ = Context::create(settings_with(host_.settings))->create_worker().value();
}

Worker* Side::operator->() {
  enter(host_);
  return &worker_;
}

std::vector<EndpointInfo> Side::endpoints() { return snapshot(worker_)->endpoints; }

std::string listen_on(Side& server, std::string_view key) {
  const Listener listener = *server->listen("127.0.0.1:0", {}, {.key = key});
  return "127.0.0.1:" + std::to_string(*server->port(listener));
}

Endpoint dial(Side& client, Side& server, Way way) {
  if (way == Way::address || way == Way::short_address) {
    const Address address = *(way == Way::address ? server->address() : server->short_address());
    return *client->connect(address);
  }
  const std::string_view key = way == Way::listener_with_key ? "sesame" : "";
  const std::string host_port = listen_on(server, key);
  return *client->connect(host_port, {.key = key});
}

EndpointInfo settle(Side& client, Side& server, Endpoint endpoint) {
  (void)finish(client, server, client->connected(endpoint));
  return *client->info(endpoint);
}

Status finish(Side& owner, Party& other, Request request) {
  Status status = Status::pending;
  drive({&owner, &other}, [&] {
    if (status == Status::pending) status = owner->test(request).status;
    return status != Status::pending;
  });
  return status;
}

void expect_talk(Side& client, Side& server, const EndpointInfo& endpoint,
                 std::string_view transport) {
  ASSERT_EQ(endpoint.transport, transport) << endpoint.transport_reason << endpoint.error.message;
  const auto by_verbs = [&] {
    return client.counter("ib_bytes_sent") + client.counter("ib_bytes_read");
  };
  const std::uint64_t before_bytes = by_verbs();
  for (const std::size_t size_bytes : {std::size_t{8}, 5 * kib, 100 * kib}) {
    const Bytes sent = pattern(size_bytes, size_bytes);
    Bytes there = blank(size_bytes);
    Bytes back = blank(size_bytes);
    const Request sending = client->send(endpoint.endpoint, 1, sent);
    Request replying{};
    server->on_complete(server->receive({.tag = 1}, there), [&](const Completion& done) {
      replying = server->send(done.message.source, 2, there);
    });
    ASSERT_EQ(finish(client, server, client->receive({.tag = 2}, back)), Status::ok);
    ASSERT_EQ(finish(client, server, sending), Status::ok);
    ASSERT_EQ(finish(server, client, replying), Status::ok);
    EXPECT_TRUE(is_pattern(back, size_bytes));
  }
  EXPECT_EQ(by_verbs() - before_bytes > 100 * kib, transport == "ib");
}

testing::AssertionResult says(std::string_view text, std::string_view words) {
  if (text.find(words) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << text << "' lacks '" << words << "'";
}

void await_queue_pairs(const std::vector<Party*>& parties, int count) {
  verbs_model::Control* model = verbs_model::find();
  drive(parties, [&] { return model == nullptr || model->statistics().live.queue_pairs == count; });
}

}  // namespace keel::test
