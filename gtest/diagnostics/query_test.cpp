// The queries about settings, this host and an endpoint's transport give true answers.
#include <sched.h>
#include <sys/resource.h>

#include <fstream>
#include <sstream>

#include "base/config.hpp"
#include "diagnostics/pair.hpp"

namespace keel::test {
namespace {

template <class Part>
Part named(const std::vector<Part>& parts, std::string_view name) {
  const auto found =
      std::find_if(parts.begin(), parts.end(), [&](const Part& each) { return each.name == name; });
  if (found == parts.end()) throw std::runtime_error("there is no " + std::string(name));
  return *found;
}

TransportInfo transport_under(const Settings& given, std::string_view name) {
  return named(transports(*Context::create(given)), name);
}

/// Lowers RLIMIT_FSIZE while it exists, so that no shared-memory ring can be created.
class TightFileLimit {
 public:
  TightFileLimit() {
    getrlimit(RLIMIT_FSIZE, &usual_);
    const rlimit tight{rlim_t{256} * 1024, usual_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
  }
  TightFileLimit(const TightFileLimit&) = delete;
  TightFileLimit& operator=(const TightFileLimit&) = delete;
  ~TightFileLimit() { setrlimit(RLIMIT_FSIZE, &usual_); }

 private:
  rlimit usual_{};
};

TEST(SettingsTable, ShowsEachValueAsUnderstoodAndWhereItCameFrom) {
  const std::vector<SettingInfo> table = detail::describe_settings(*detail::make_config(
      {{"shm_ring_size", "1024 k"}},
      {{"SHM_RING_SIZE", "2M"}, {"PEER_TIMEOUT", "4.5 s"}, {"LOG_LEVEL", "WARN"}}));
  EXPECT_EQ(named(table, "shm_ring_size").value, "1MiB");
  EXPECT_EQ(named(table, "shm_ring_size").source, SettingSource::code);
  EXPECT_EQ(named(table, "peer_timeout").value, "4500ms");
  EXPECT_EQ(named(table, "peer_timeout").source, SettingSource::environment);
  EXPECT_EQ(named(table, "peer_timeout").variable, "KEEL_PEER_TIMEOUT");
  EXPECT_EQ(named(table, "log_level").value, "warning");
  EXPECT_EQ(named(table, "spin_time").source, SettingSource::default_value);
}

TEST(SettingsTable, EachDefaultIsValidAndIsShownAsWritten) {
  for (const SettingInfo& each : detail::describe_settings(*detail::make_config({}))) {
    EXPECT_EQ(each.value, each.default_value) << each.name;
    EXPECT_TRUE(detail::make_config({{std::string(each.name), each.value}}).ok()) << each.name;
  }
}

TEST(SettingsTable, IsTheOneInTheManual) {
  std::ostringstream table;
  table << "|---|---|---|---|\n";
  for (const SettingInfo& each : settings(*Context::create())) {
    table << "| `" << each.name << "` | `" << each.default_value << "` | " << each.accepts << " | "
          << each.help << " |\n";
  }
  std::ostringstream page;
  page << std::ifstream(KEEL_SOURCE_DIR "/docs/settings.md").rdbuf();
  EXPECT_TRUE(has(page.str(), table.str() + '\n')) << "docs/settings.md must have:\n"
                                                   << table.str();
}

TEST(Query, ThisProcessorIsOnItsNodeAndMemoryCanBePlacedThere) {
  unsigned cpu = 0;
  unsigned id = 0;
  ASSERT_EQ(getcpu(&cpu, &id), 0);
  const std::vector<NumaNode> nodes = numa_nodes();
  const auto node = std::find_if(nodes.begin(), nodes.end(), [&](const NumaNode& each) {
    return std::count(each.cpus.begin(), each.cpus.end(), static_cast<int>(cpu)) == 1;
  });
  ASSERT_NE(node, nodes.end());
  EXPECT_TRUE(nodes.size() == 1 || node->id == static_cast<int>(id));
  EXPECT_TRUE(node->memory_bytes == 0 ||
              loopback_worker({}).allocate(1, {.numa_node = node->id}).ok());
}

TEST(Query, ListsTheTransportsInTheOrderOfPreference) {
  std::vector<std::string_view> names;
  for (const TransportInfo& each : transports(*Context::create())) {
    names.push_back(each.name);
    EXPECT_FALSE(each.reason.empty()) << each.name;
  }
  EXPECT_EQ(names, (std::vector<std::string_view>{"self", "shm", "ib", "tcp"}));
}

TEST(Query, WhatASettingRulesOutNamesThatSetting) {
  const auto expect_ruled_out = [](const auto& part, std::string_view setting) {
    EXPECT_FALSE(part.usable) << setting;
    EXPECT_TRUE(has(part.reason, setting)) << part.reason;
  };
  expect_ruled_out(transport_under({{"transports", "tcp"}}, "shm"), "transports");
  expect_ruled_out(transport_under({{"transports", "shm"}}, "tcp"), "transports");
  EXPECT_FALSE(transport_under({{"transports", "shm,tcp"}}, "ib").usable);
  EXPECT_FALSE(transport_under({{"ib_devices", "nonesuch0"}}, "ib").usable);
  const TransportInfo tcp = transport_under({{"tcp_interfaces", "nonesuch0"}}, "tcp");
  expect_ruled_out(tcp, "tcp_interfaces");
  expect_ruled_out(named(tcp.devices, "lo"), "tcp_interfaces");
  const TransportInfo shm = transport_under({{"shm_cross_memory", "never"}}, "shm");
  EXPECT_TRUE(shm.usable);
  expect_ruled_out(named(shm.devices, "cross-memory"), "shm_cross_memory");
  EXPECT_TRUE(has(transport_under({{"tcp_interfaces", "lo"}}, "tcp").reason, "this host alone"));
}

TEST(Query, WhatALimitRulesOutNamesThatLimit) {
  const TightFileLimit limit;
  const TransportInfo shm = transport_under({}, "shm");
  EXPECT_FALSE(shm.usable);
  EXPECT_TRUE(has(shm.reason, "RLIMIT_FSIZE")) << shm.reason;
}

TEST(TransportReason, EachSideSaysWhyNotSharedMemory) {
  struct Case {
    const char* of_client;
    const char* of_server;
    bool by_port;
    const char* client_says;
    const char* server_says;
  };
  for (const Case& each : std::initializer_list<Case>{
           {"shm,tcp", "shm,tcp", false, "shm: it is the first choice", "first choice"},
           {"shm,tcp", "shm,tcp", true, "shm: it is the first choice", "first choice"},
           {"tcp", "shm,tcp", false, "tcp: not shm: the setting transports", "the peer's endpoint"},
           {"shm,tcp", "tcp", false, "tcp: not shm: the peer does not offer", "setting transports"},
           {"shm,tcp", "tcp", true, "tcp: not shm: the listener does not offer",
            "setting transports"}}) {
    WorkerPair pair({{"transports", each.of_client}}, {{"transports", each.of_server}});
    const EndpointInfo info = *pair.client.info(pair.connect(each.by_port));
    const std::string said = std::string(info.transport) + ": " + info.transport_reason;
    EXPECT_TRUE(said.starts_with(each.client_says)) << said;
    const std::string other = snapshot(pair.server)->endpoints.at(0).transport_reason;
    EXPECT_TRUE(has(other, each.server_says)) << other;
  }
}

TEST(TransportReason, AFailureOfSharedMemoryIsPassedOn) {
  WorkerPair pair;
  const TightFileLimit limit;
  for (const bool by_port : {false, true}) {
    const EndpointInfo info = *pair.client.info(pair.connect(by_port));
    EXPECT_EQ(info.transport, "tcp");
    EXPECT_TRUE(has(info.transport_reason, "RLIMIT_FSIZE")) << info.transport_reason;
    EXPECT_TRUE(has(info.transport_reason, "; not ib: the setting transports leaves it out here"));
  }
  EXPECT_EQ(pair.client.info(*pair.client.connect(*pair.client.address()))->transport_reason,
            "the peer is this worker");
}

}  // namespace
}  // namespace keel::test
