// Connecting as one operation: start, wait, and tidy up after a failure. Not public.
#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "keel/asio/loop.hpp"

namespace keel::detail {

/// `Where` owns a "host:port" or an address.
template <class Where>
class Dial {
 public:
  template <class View>
  Dial(View where, const ConnectOptions& options)
      : where_(where.begin(), where.end()),
        options_(options),
        key_(options.key),
        greeting_(options.greeting.begin(), options.greeting.end()) {}

  void operator()(AsyncLoop& loop,
                  const std::shared_ptr<AsyncOperationOf<EndpointInfo>>& operation) const {
    ConnectOptions options = options_;
    options.key = key_;
    options.greeting = greeting_;
    const Result<Endpoint> dialled = loop.worker.connect(where_, options);
    EndpointInfo& info = operation->value;
    if (!dialled) {
      info = {.state = EndpointState::failed, .error = dialled.error()};
      return loop.finish(*operation, dialled.status());
    }
    info.endpoint = dialled.value();
    loop.follow(*operation, loop.worker.connected(info.endpoint),
                [&loop, &info](const Completion& outcome) { settle(loop, info, outcome.status); });
  }

 private:
  // One that has opened meanwhile may be the peer's own way here.
  static bool is_wanted_by_others(const EndpointInfo& info) {
    return std::is_same_v<Where, Address> &&
           (info.shared || info.peer != Peer::none || info.state == EndpointState::open);
  }

  static void settle(AsyncLoop& loop, EndpointInfo& info, Status status) {
    const Endpoint endpoint = info.endpoint;
    if (Result<EndpointInfo> known = loop.worker.info(endpoint)) info = std::move(known).value();
    if (status == Status::ok) return;
    if (info.error.status != status) info.error = {status, std::string(to_string(status))};
    if (status == Status::cancelled && is_wanted_by_others(info)) return;
    loop.drop(endpoint);
    info.endpoint = Endpoint::none;
    info.state = EndpointState::failed;
  }

  Where where_;
  ConnectOptions options_;
  std::string key_;
  std::vector<std::byte> greeting_;
};

}  // namespace keel::detail
