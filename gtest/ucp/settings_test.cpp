// Tests that UCX's variables keep their meaning on the drop-in, and that Keel's own win.
#include <arpa/inet.h>

#include <filesystem>

#include "ucp/fixture.hpp"

namespace keel::ucp_test {
namespace {

/// The IPv4 addresses on which this process listens for TCP.
std::vector<sockaddr_in> listening_addresses() {
  std::vector<sockaddr_in> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    int is_listening = 0;
    socklen_t size = sizeof is_listening;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size);
    sockaddr_in address{};
    size = sizeof address;
    getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
    if (is_listening != 0 && address.sin_family == AF_INET) found.push_back(address);
  }
  return found;
}

/// The transport that two new workers use, as `ucp_ep_print_info` names it.
std::string transport_in_use(ucp_config_t* config = nullptr) {
  const Context context(context_params(), config);
  const Worker a(context);
  const Worker b(context);
  const Endpoint endpoint(a, b);
  EXPECT_TRUE(delivers(endpoint, b));
  std::string info;
  // A first message may arrive before the handshake has ended.
  progress_until([&] {
    info = printed([&](FILE* out) { ucp_ep_print_info(endpoint, out); });
    return info.find("state: open") != std::string::npos;
  });
  const std::string_view label = "transport: ";
  return info.substr(info.find(label) + label.size(), 3);
}

ucs_status_t start_a_worker() {
  const ucp_params_t params = context_params();
  ucp_context_h context = nullptr;
  ucs_status_t status = ucp_init(&params, nullptr, &context);
  if (status != UCS_OK) return status;
  const ucp_worker_params_t worker_params{};
  ucp_worker_h worker = nullptr;
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  if ((status = ucp_worker_create(context, &worker_params, &worker)) == UCS_OK) {
    status = ucp_worker_get_address(worker, &address, &size);
    if (status == UCS_OK) ucp_worker_release_address(worker, address);
    ucp_worker_destroy(worker);
  }
  ucp_cleanup(context);
  return status;
}

class UcxSettings : public DropIn {};

TEST_F(UcxSettings, TheLibraryNamesItself) {
  EXPECT_STREQ(ucp_get_version_string(), "1.22.0");
  const Context context;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "Keel",
                      printed([&](FILE* out) { ucp_context_print_info(context, out); }));
}

TEST_F(UcxSettings, TlsChoosesTheTransport) {
  for (const auto& [list, transport] : {std::pair{"all", "shm"},
                                        {"sm", "shm"},
                                        {"shm,self", "shm"},
                                        {"posix,cma", "shm"},
                                        {"sysv", "shm"},
                                        {"mm,tcp", "shm"},
                                        {"tcp", "tcp"},
                                        {"self,tcp,cuda_copy", "tcp"},
                                        {"^sm,ib", "tcp"},
                                        {"^tcp", "shm"},
                                        {"^posix", "shm"},
                                        {"^cuda", "shm"}}) {
    set("UCX_TLS", list);
    EXPECT_EQ(transport_in_use(), transport) << list;
  }
}

TEST_F(UcxSettings, TlsWithoutTcpOpensNoPort) {
  set("UCX_TLS", "sm");
  Pair p;
  EXPECT_TRUE(listening_addresses().empty());
}

TEST_F(UcxSettings, TlsWithNoUsableTransportIsAnError) {
  set("UCX_TLS", "cuda_copy");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "TLS",
                      log_of([] { EXPECT_NE(start_a_worker(), UCS_OK); }));
}

TEST_F(UcxSettings, KeelTransportsWins) {
  set("UCX_TLS", "sm");
  set("KEEL_TRANSPORTS", "tcp");
  EXPECT_EQ(transport_in_use(), "tcp");
}

TEST_F(UcxSettings, AProgramsPrefixAndItsOwnSettingsOverrideTheVariable) {
  set("UCX_TLS", "sm");
  set("MINE_UCX_TLS", "tcp");
  ucp_config_t* config = nullptr;
  ASSERT_EQ(ucp_config_read("MINE", nullptr, &config), UCS_OK);
  EXPECT_EQ(transport_in_use(config), "tcp");
  EXPECT_EQ(ucp_config_modify(config, "TLS", "sm"), UCS_OK);
  EXPECT_EQ(transport_in_use(config), "shm");
  set("KEEL_TRANSPORTS", "tcp");
  ucp_config_release(config);
  ASSERT_EQ(ucp_config_read(nullptr, nullptr, &config), UCS_OK);
  EXPECT_EQ(ucp_config_modify(config, "TLS", "sm"), UCS_OK);
  EXPECT_EQ(transport_in_use(config), "tcp");
  ucp_config_release(config);
}

TEST_F(UcxSettings, NetDevicesChoosesTheInterfaces) {
  set("UCX_TLS", "tcp");
  for (const char* devices : {"lo", "mlx5_0:1,lo"}) {
    set("UCX_NET_DEVICES", devices);
    Pair p;
    const std::vector<sockaddr_in> addresses = listening_addresses();
    EXPECT_FALSE(addresses.empty());
    for (const sockaddr_in& address : addresses)
      EXPECT_STREQ(inet_ntoa(address.sin_addr), "127.0.0.1");
  }
  for (const char* devices : {"absent0", "mlx5_0:1"}) {
    set("UCX_NET_DEVICES", devices);
    log_of([&] { EXPECT_NE(start_a_worker(), UCS_OK) << devices; });
  }
}

TEST_F(UcxSettings, KeelTcpInterfacesWins) {
  set("UCX_TLS", "tcp");
  set("UCX_NET_DEVICES", "absent0");
  set("KEEL_TCP_INTERFACES", "lo");
  EXPECT_EQ(transport_in_use(), "tcp");
}

TEST_F(UcxSettings, PortRangeBoundsThePortsUnlessKeelTcpPortsIsSet) {
  const auto expect_ports = [](int first, int last) {
    Pair p;
    const std::vector<sockaddr_in> addresses = listening_addresses();
    EXPECT_FALSE(addresses.empty());
    for (const sockaddr_in& address : addresses) {
      EXPECT_GE(ntohs(address.sin_port), first);
      EXPECT_LE(ntohs(address.sin_port), last);
    }
  };
  set("UCX_TCP_PORT_RANGE", "0");
  expect_ports(1, 65535);
  set("UCX_TCP_PORT_RANGE", "21100-21199");
  expect_ports(21100, 21199);
  set("KEEL_TCP_PORTS", "21300-21399");
  expect_ports(21300, 21399);
}

TEST_F(UcxSettings, ABadPortRangeIsAnError) {
  set("UCX_TCP_PORT_RANGE", "high");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "high",
                      log_of([] { EXPECT_NE(start_a_worker(), UCS_OK); }));
}

TEST_F(UcxSettings, LogLevelSetsTheLogUnlessKeelLogLevelIsSet) {
  const auto logs = [] { return !log_of([] { transport_in_use(); }).empty(); };
  EXPECT_FALSE(logs());
  for (const char* level : {"fatal", "error", "WARN"}) {
    set("UCX_LOG_LEVEL", level);
    EXPECT_FALSE(logs()) << level;
  }
  for (const char* level : {"info", "DEBUG", "trace", "data", "poll"}) {
    set("UCX_LOG_LEVEL", level);
    EXPECT_TRUE(logs()) << level;
  }
  set("KEEL_LOG_LEVEL", "warning");
  EXPECT_FALSE(logs());
}

}  // namespace
}  // namespace keel::ucp_test
