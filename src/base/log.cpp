// The process's one log sink, and the lock that serialises its lines.
#include "base/log.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "base/error.hpp"

namespace keel {
namespace {

struct Log {
  std::recursive_mutex mutex;  // a sink may replace itself
  std::shared_ptr<const LogSink> sink;
  std::set<std::string, std::less<>> warned;
};

// Never destroyed, since other threads may log while the process exits.
Log& the_log() {
  alignas(Log) static std::array<std::byte, sizeof(Log)> storage;
  static Log* const log = [] {
    // The thread that held the lock does not exist in a forked child.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&the_log().mutex); });
    return new (storage.data()) Log;
  }();
  return *log;
}

}  // namespace

void set_log_sink(LogSink sink) {
  auto other = sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
  const std::lock_guard lock(the_log().mutex);
  the_log().sink.swap(other);
}

std::string_view to_string(LogLevel level) noexcept {
  const auto index = static_cast<std::size_t>(level);
  return index < detail::level_names.size() ? detail::level_names[index] : "unknown";
}

void detail::log(LogLevel threshold, LogLevel level, std::string_view message) noexcept {
  if (level > threshold) return;
  const std::lock_guard lock(the_log().mutex);
  try {
    if (const auto sink = the_log().sink) return (*sink)(level, message);
    const std::string line = fmt::format("keel[{}] {}: {}\n", getpid(), to_string(level), message);
    (void)std::fputs(line.c_str(), stderr);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost line must not break a protocol step
  }
}

void detail::warn_once(LogLevel threshold, std::string_view message) noexcept {
  if (threshold == LogLevel::off) return;
  const std::lock_guard lock(the_log().mutex);
  bool is_new = true;
  (void)try_allocating([&] { is_new = the_log().warned.emplace(message).second; });
  if (is_new) log(threshold, LogLevel::warning, message);
}

}  // namespace keel
