// What the fuzzers share: choices that are read from the input, and a record of operations.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <list>

#include "core/rig.hpp"

namespace keel::detail::scripted {

class Input {
 public:
  Input(const std::uint8_t* data, std::size_t size_bytes) : provider_(data, size_bytes) {}

  [[nodiscard]] bool has_more() { return provider_.remaining_bytes() > 0; }
  std::size_t below(std::size_t count) {
    return provider_.ConsumeIntegralInRange<std::size_t>(0, count - 1);
  }
  /// False once the input has run out, so that the unusual choice is the one to ask about.
  bool one_in(std::size_t count) { return below(count) == count - 1; }
  std::uint64_t word() { return provider_.ConsumeIntegral<std::uint64_t>(); }
  Bytes bytes(std::size_t most) { return provider_.ConsumeBytes<std::byte>(below(most + 1)); }

  template <class Values>
  auto& among(Values& values) {
    return *std::next(values.begin(), static_cast<std::ptrdiff_t>(below(values.size())));
  }
  /// A number at an edge, or now and then any.
  std::uint64_t near(std::initializer_list<std::uint64_t> edges) {
    return one_in(16) ? word() : among(edges);
  }

  /// Usually leaves `frame` as it is.
  Bytes damage(Bytes frame) {
    if (!one_in(8)) return frame;
    if (one_in(2)) frame.resize(below(frame.size() + 9));
    while (!frame.empty() && one_in(2)) among(frame) = static_cast<std::byte>(below(256));
    return frame;
  }

 private:
  FuzzedDataProvider provider_;
};

/// Each operation's buffer is freed when it completes, so that a sanitizer sees any later use.
class Ledger {
 public:
  struct Entry {
    Bytes buffer;
    Request request;
    int completions = 0;
  };

  /// `call(buffer)` posts the operation.
  template <class Call>
  Request post(Worker& worker, std::size_t size_bytes, Call call) {
    Entry& entry = entries.emplace_back(Entry{Bytes(size_bytes), {}});
    entry.request = call(entry.buffer);
    const Status status = worker.on_complete(entry.request, [&entry](const Completion& result) {
      // A plain count, checked later: the worker would swallow an exception in its destructor.
      entry.completions += result.status == Status::pending ? 2 : 1;
      entry.buffer = Bytes();
    });
    require(status == Status::ok, "a request takes no handler");
    return entry.request;
  }

  void require_each_completed_once() const {
    for (const Entry& entry : entries) {
      require(entry.completions == 1, "an operation has not completed exactly once");
    }
  }

  std::list<Entry> entries;
};

inline void require_nothing_held(Rig& rig) {
  rig.run();
  for (const char* name :
       {"requests", "endpoints", "messages", "unexpected_bytes", "pending_connections"}) {
    require(rig.count(name) == 0, name);
  }
}

}  // namespace keel::detail::scripted
