// Translates UCX's variables into Keel's settings.
#include "ucp/config.hpp"

#include <fmt/ranges.h>
#include <net/if.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "ucp/entry.hpp"
#include "util/units.hpp"

namespace keel::ucp {
namespace {

constexpr std::array<std::string_view, 4> variable_names{"TLS", "NET_DEVICES", "LOG_LEVEL",
                                                         "TCP_PORT_RANGE"};

using Words = std::set<std::string, std::less<>>;

// A list such as "rc,sm", "all" or "^tcp".
struct AllowList {
  explicit AllowList(std::string_view text) : is_negated(trimmed(text).starts_with('^')) {
    for (const std::string& word : split_list(trimmed(text).substr(is_negated ? 1 : 0))) {
      words.insert(word.substr(word.starts_with('\\') ? 1 : 0));
    }
    if (words.erase("all") != 0 && !is_negated) *this = AllowList("^");
  }
  [[nodiscard]] bool names_any_of(std::string_view names) const {
    return std::ranges::any_of(split_list(names), [&](auto& each) { return words.contains(each); });
  }

  bool is_negated;
  Words words;
};

// One of Keel's transports stands for several of UCX's. It is allowed while any of those is.
struct Family {
  std::string_view transport;
  std::string_view aliases;  // of the whole family
  std::array<std::string_view, 3> members;
};
constexpr std::array<Family, 3> families{{
    {"shm", "sm shm mm", {"posix", "sysv"}},
    {"ib",
     "ib",
     {"rc rc_v rc_x rc_verbs rc_mlx5", "ud ud_v ud_x ud_verbs ud_mlx5", "dc dc_x dc_mlx5"}},
    {"tcp", "tcp", {"tcp"}},
}};

Words allowed_transports(const AllowList& list) {
  Words allowed;
  for (const Family& family : families) {
    const auto is_allowed = [&](std::string_view member) {
      return !member.empty() &&
             (list.names_any_of(family.aliases) || list.names_any_of(member)) != list.is_negated;
    };
    if (std::ranges::any_of(family.members, is_allowed)) allowed.emplace(family.transport);
  }
  return allowed;
}

// The network interfaces that a list allows, and the RDMA ports. Only a port of an RDMA
// device has a colon, unless it is an interface's alias.
std::pair<Words, Words> allowed_interfaces_and_ports(const AllowList& list) {
  Words names = list.is_negated ? Words() : list.words;
  if (const Result<Context> context = list.is_negated ? Context::create() : Error()) {
    for (const TransportInfo& transport : transports(*context)) {
      for (const DeviceInfo& device : transport.devices) {
        if (transport.name != "shm" && device.usable && !list.words.contains(device.name))
          names.insert(device.name);
      }
    }
  }
  std::pair<Words, Words> allowed;
  for (const std::string& name : names) {
    if (if_nametoindex(name.c_str()) != 0) {
      allowed.first.insert(name);
    } else if (name.find(':') != std::string::npos) {
      allowed.second.insert(name);
    } else {
      log(LogLevel::warning,
          fmt::format("ucp: UCX_NET_DEVICES names '{}', which is not here", name));
    }
  }
  return allowed;
}

std::optional<std::string> keel_log_level(const std::string& level) {
  const auto is_among = [&](std::string_view names) {
    return std::ranges::count(split_list(names), level) > 0;
  };
  if (level == "fatal") return "off";
  if (is_among("error warn")) return "warning";
  if (is_among("diag info")) return "info";
  if (is_among("debug trace req data async func poll")) return "debug";
  return std::nullopt;
}

const char* variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && !trimmed(value).empty() ? value : nullptr;
}

bool is_set_for_keel(std::string setting) {
  std::ranges::transform(setting, setting.begin(), [](char each) { return std::toupper(each); });
  return variable("KEEL_" + setting) != nullptr;
}

}  // namespace

Config::Config(const char* prefix) {
  for (const std::string_view name : variable_names) {
    if (const char* value = variable(fmt::format("UCX_{}", name))) set(name, value);
    if (prefix == nullptr) continue;
    if (const char* value = variable(fmt::format("{}_UCX_{}", prefix, name))) set(name, value);
  }
}

void Config::set(std::string_view name, std::string_view value) {
  if (name == "TLS") transports_ = normalised(value);
  if (name == "NET_DEVICES") devices_ = unwrapped(value);
  if (name == "LOG_LEVEL") log_level_ = normalised(value);
  if (name == "TCP_PORT_RANGE" || name == "PORT_RANGE") ports_ = unwrapped(value);
}

std::string Config::print() const {
  return fmt::format("UCX_NET_DEVICES={}\nUCX_TLS={}\nUCX_LOG_LEVEL={}\nUCX_TCP_PORT_RANGE={}\n",
                     devices_, transports_, log_level_, ports_);
}

bool Config::allows_only_self() const {
  const AllowList list(transports_);
  return !is_set_for_keel("transports") && allowed_transports(list).empty() &&
         list.words.contains("self") != list.is_negated;
}

Result<Settings> Config::settings() const {
  // UCX has no flow control, and programs rely on that to send before their peers receive.
  Settings settings{
      {"unexpected_bytes", "1TiB"}, {"peer_budget", "1GiB"}, {"stream_buffer", "1TiB"}};
  const std::optional<std::string> level = keel_log_level(log_level_);
  if (!level && !is_set_for_keel("log_level")) {
    return Error{Status::invalid_argument,
                 fmt::format("UCX_LOG_LEVEL is '{}', which is no level", log_level_)};
  }
  settings.push_back({"log_level", level.value_or("")});
  if (ports_ != "0") settings.push_back({"tcp_ports", ports_});

  Words allowed = allowed_transports(AllowList(transports_));
  if (const AllowList devices(devices_); !devices.is_negated || !devices.words.empty()) {
    const auto limit = [&](const char* transport, const char* setting, const Words& names) {
      if (!names.empty())
        return settings.push_back({setting, fmt::format("{}", fmt::join(names, ","))});
      if (!is_set_for_keel(setting)) allowed.erase(transport);
    };
    const auto [interfaces, ports] = allowed_interfaces_and_ports(devices);
    limit("tcp", "tcp_interfaces", interfaces);
    limit("ib", "ib_devices", ports);
  }
  if (allows_only_self()) allowed.emplace("shm");  // a worker needs an address all the same
  if (allowed.empty() && !is_set_for_keel("transports")) {
    return Error{Status::unreachable,
                 fmt::format("UCX_TLS={} and UCX_NET_DEVICES={} leave none of Keel's transports, "
                             "which are shared memory, verbs and TCP",
                             transports_, devices_)};
  }
  settings.push_back({"transports", fmt::format("{}", fmt::join(allowed, ","))});
  std::erase_if(settings, [](const Setting& each) { return is_set_for_keel(each.name); });
  return settings;
}

KEEL_UCP Code ucp_config_read(const char* prefix, const char* /*file_name*/, Handle* result) {
  if (result == nullptr) return refuse_handle("place for a configuration");
  return or_no_memory<Code>([&] {
    *result = (new Config(prefix))->handle();
    return Code::ok;
  });
}

KEEL_UCP void ucp_config_release(Handle config) { delete Config::find(config); }

KEEL_UCP Code ucp_config_modify(Handle handle, const char* name, const char* value) {
  Config* config = Config::find(handle);
  if (config == nullptr) return refuse_handle("configuration");
  if (name == nullptr || value == nullptr) return refuse_handle("name or value");
  return or_no_memory<Code>([&] {
    config->set(name, value);
    return Code::ok;
  });
}

KEEL_UCP void ucp_config_print(Handle handle, std::FILE* stream, const char* title,
                               unsigned flags) {
  const Config* config = Config::find(handle);
  if (config == nullptr || stream == nullptr) return;
  if ((flags & print_header) != 0 && title != nullptr)
    (void)std::fprintf(stream, "#\n# %s\n#\n", title);
  if ((flags & print_config) == 0) return;
  (void)or_no_memory<Code>([&] {
    (void)std::fputs(config->print().c_str(), stream);
    return Code::ok;
  });
}

}  // namespace keel::ucp
