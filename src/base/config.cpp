// The table of settings: each one's name, default and range.
#include "base/config.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/error.hpp"
#include "base/units.hpp"

namespace keel::detail {
namespace {

constexpr std::uint64_t kib = 1024;
constexpr std::uint64_t mib = 1024 * kib;
constexpr std::uint64_t tib = mib * mib;
constexpr std::int64_t hour_ms = 3'600'000;

struct Definition {
  std::string_view name;
  std::string_view default_value;
  std::string_view expected;
  bool (*apply)(Config&, std::string_view);
};

template <auto Member, std::uint64_t least, std::uint64_t most>
bool set_size(Config& config, std::string_view text) {
  const auto size = parse_size(text);
  if (!size || *size != std::clamp(*size, least, most)) return false;
  config.*Member = *size;
  return true;
}

template <auto Member, std::int64_t least_ms, std::int64_t most_ms>
bool set_time(Config& config, std::string_view text) {
  const auto time = normalised(text) == "off" ? Duration::zero() : parse_duration(text);
  using std::chrono::milliseconds;
  if (!time || *time < milliseconds(least_ms) || *time > milliseconds(most_ms)) return false;
  config.*Member = *time;
  return true;
}

// `names` lists the enumerators in order.
template <class Enum>
bool set_choice(Enum& choice, std::string_view text, std::string_view names) {
  const std::vector<std::string> words = split_list(names);
  const auto found = std::find(words.begin(), words.end(), normalised(text));
  if (found == words.end()) return false;
  choice = static_cast<Enum>(found - words.begin());
  return true;
}

bool set_transports(Config& config, std::string_view text) {
  config.use_shm = config.use_tcp = false;
  for (const std::string& word : split_list(normalised(text))) {
    if (word != "shm" && word != "tcp" && word != "all") return false;
    config.use_shm |= word != "tcp";
    config.use_tcp |= word != "shm";
  }
  return config.use_shm || config.use_tcp;
}

bool set_interfaces(Config& config, std::string_view text) {
  config.tcp_interfaces = split_list(normalised(text) == "all" ? "" : text);
  return true;
}

bool set_ring(Config& config, std::string_view text) {
  return set_size<&Config::shm_ring_bytes, 256 * kib, 64 * mib>(config, text) &&
         std::has_single_bit(config.shm_ring_bytes);
}

bool set_cross_memory(Config& config, std::string_view text) {
  return set_choice(config.shm_cross_memory, text, "auto always never");
}

bool set_log_level(Config& config, std::string_view text) {
  return set_choice(config.log_level, text, "off warning debug");
}

constexpr auto definitions = std::to_array<Definition>({
    {"transports", "shm,tcp", "a list of shm and tcp", set_transports},
    {"tcp_interfaces", "all", "a list of interface names, or all", set_interfaces},
    {"tcp_eager_limit", "64KiB", "a size from 0 to 64KiB",
     set_size<&Config::tcp_eager_limit_bytes, 0, 64 * kib>},
    {"shm_eager_limit", "32KiB", "a size from 0 to 64KiB",
     set_size<&Config::shm_eager_limit_bytes, 0, 64 * kib>},
    {"shm_ring_size", "256KiB", "a power of two from 256KiB to 64MiB", set_ring},
    {"shm_cross_memory", "auto", "auto, always or never", set_cross_memory},
    {"unexpected_bytes", "256MiB", "a size from 0 to 1TiB",
     set_size<&Config::unexpected_bytes, 0, tib>},
    {"unexpected_messages", "4000000", "a count from 1 to 16000000",
     set_size<&Config::unexpected_messages, 1, 16'000'000>},
    {"peer_timeout", "10s", "a time from 3s to 1h", set_time<&Config::peer_timeout, 3000, hour_ms>},
    {"progress_timeout", "off", "a time up to 1000h, such as 30s, or off",
     set_time<&Config::progress_timeout, 0, 1000 * hour_ms>},
    {"handshake_timeout", "10s", "a time from 10ms to 1h",
     set_time<&Config::handshake_timeout, 10, hour_ms>},
    {"pending_connections", "1024", "a count from 2 to 1000000",
     set_size<&Config::pending_connections, 2, 1'000'000>},
    {"spin_time", "50us", "a time from 0 to 1h, such as 50us",
     set_time<&Config::spin_time, 0, hour_ms>},
    {"log_level", "warning", "off, warning or debug", set_log_level},
});

constexpr std::string_view variable_prefix = "KEEL_";

std::string variable_name(std::string_view name) {
  std::string variable(variable_prefix);
  for (const char letter : name) {
    variable += letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
  }
  return variable;
}

std::size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<std::size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (letter == other[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

// The definition called `name`, or else the one that is spelt most like it.
const Definition& nearest(std::string_view name) {
  return *std::min_element(definitions.begin(), definitions.end(),
                           [&](const Definition& one, const Definition& other) {
                             return edit_distance(name, one.name) < edit_distance(name, other.name);
                           });
}

const Definition* find_definition(std::string_view name) {
  const auto* found = std::find_if(definitions.begin(), definitions.end(),
                                   [&](const Definition& each) { return each.name == name; });
  return found == definitions.end() ? nullptr : found;
}

}  // namespace

Result<Config> make_config(const Settings& settings) {
  static const Config defaults = [] {
    Config config;
    for (const Definition& each : definitions) each.apply(config, each.default_value);
    return config;
  }();
  Config config = defaults;
  for (const Setting& setting : settings) {
    const std::string name = normalised(setting.name);
    const Definition* definition = find_definition(name);
    if (definition == nullptr) {
      return make_error(Status::invalid_argument, "there is no setting '{}'; the nearest is '{}'",
                        setting.name, nearest(name).name);
    }
    if (!definition->apply(config, setting.value)) {
      return make_error(Status::invalid_argument, "the setting {} ({}) is '{}', but must be {}",
                        name, variable_name(name), setting.value, definition->expected);
    }
  }
  return config;
}

Settings environment_settings() {
  Settings settings;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (!text.starts_with(variable_prefix) || equals == std::string_view::npos) continue;
    const std::string_view variable = text.substr(0, equals);
    const std::string name = normalised(variable.substr(variable_prefix.size()));
    const std::string_view value = text.substr(equals + 1);
    if (find_definition(name) == nullptr) {
      log(LogLevel::warning, LogLevel::warning,
          fmt::format("{} is not a setting; the nearest is {}", variable,
                      variable_name(nearest(name).name)));
    } else if (!normalised(value).empty()) {
      settings.push_back({name, std::string(value)});
    }
  }
  return settings;
}

}  // namespace keel::detail
