// The state of one worker. What is done with it is in the other files of this folder, by topic.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "am/handler_table.hpp"
#include "base/assert.hpp"
#include "base/config.hpp"
#include "base/id_map.hpp"
#include "base/retired.hpp"
#include "core/endpoint/endpoint.hpp"
#include "core/endpoint/rma_link.hpp"
#include "core/progress/progress_loop.hpp"
#include "core/progress/requests.hpp"
#include "core/wireup/address.hpp"
#include "core/wireup/address_table.hpp"
#include "core/wireup/connect_queue.hpp"
#include "mem/regions.hpp"
#include "proto/rndv/read_policy.hpp"
#include "transports/platform.hpp"

namespace keel::detail {

class Acceptor;
struct ActiveDelivery;

class WorkerImpl : NonMovable {
 public:
  WorkerImpl(std::shared_ptr<const Config> settings, std::unique_ptr<Platform> world,
             const WorkerOptions& options);
  ~WorkerImpl();

  /// Takes one step of a machine, and returns what to do. Nothing if the event is not allowed.
  template <class Protocol>
  [[nodiscard, gnu::noinline]] std::optional<typename Protocol::Action> try_step(
      typename Protocol::State& state, typename Protocol::Event event, std::uint64_t object) const {
    const auto* row = Machine<Protocol>::find(state, event);
    if (row == nullptr) return std::nullopt;
    state = row->to;
    if (observer_ != nullptr) [[unlikely]]
      observer_->on_step({row, object});
    return row->action;
  }
  /// For an event that only this side can cause.
  template <class Protocol>
  typename Protocol::Action step(typename Protocol::State& state, typename Protocol::Event event,
                                 std::uint64_t object) const {
    const auto action = try_step<Protocol>(state, event, object);
    KEEL_ASSERT(action.has_value());
    return *action;
  }

  /// For a step whose row is known when compiling.
  template <class Protocol, auto from, auto event>
  void take_step(typename Protocol::State& state, std::uint64_t object) const {
    if (observer_ != nullptr) [[unlikely]]
      return void(step<Protocol>(state, event, object));
    state = Machine<Protocol>::find(from, event)->to;
  }

  /// Keeps what the caller's code throws until the driving call can let it out.
  template <class Call>
  void call_user(Call call) noexcept {
    try {
      call();
    } catch (...) {
      if (!thrown) thrown = std::current_exception();
    }
  }

  /// Has the connection's output and its close moved on, within this or the next `progress`.
  void schedule(EndpointImpl& endpoint) noexcept {
    if (!is_listed<Queued>(endpoint)) scheduled.push_back(endpoint);
  }
  /// Destroys something that may be on the call stack, once that has unwound.
  void retire(std::unique_ptr<Retirable> object) noexcept { retired.push(std::move(object)); }

  [[nodiscard]] Token random_token();

 private:
  // First, because all else refers to them.
  std::shared_ptr<const Config> config_owner_;
  std::unique_ptr<Platform> platform_owner_;
  StepObserver* observer_;

 public:
  const Config& config;
  Platform& platform;
  Counters& counters;
  ProgressLoop loop;
  Identity identity;

  BlockPool blocks;
  BudgetPool budgets;
  AddressTable address_table;
  ConnectQueues connect_queues;
  /// The route of each open endpoint that was dialled to a listener, by that listener's worker.
  std::map<std::pair<Token, Endpoint>, Route> listener_routes;
  IdMap<EndpointImpl, Endpoint> endpoints;
  IdMap<Message, Claim> messages;
  Requests requests;
  PostedQueue posted;
  UnexpectedQueue unexpected;
  KeyedQueues<Message::Waiting> offers;  // by their senders' IDs
  std::uint64_t unexpected_bytes = 0;
  ReadPolicy read_policy;
  Bytes scratch;  // for flattening a long list

  Regions regions;
  List<RmaInitiator> unflushed;
  FirstError unflushed_error;  // of endpoints that have been freed

  HandlerTable active_handlers;
  ActiveDelivery* delivery = nullptr;  // while an active message's handler runs
  std::shared_ptr<DisconnectHandler> disconnect_handler;
  List<EndpointImpl, Unreported> disconnects;
  std::exception_ptr thrown;

  List<EndpointImpl, Queued> scheduled;
  RetiredList retired;
  std::unique_ptr<Acceptor> acceptor;
  std::uint64_t last_epoch = 0;
  Timer watchdog;
  Timer recall_timer;
  Timer trim_timer;
  Timer hang_report;
  std::array<TimePoint, 2> hang_checks{};  // the last two, the earlier first

 private:
  template <class Integer>
  Integer random_salt();
};

}  // namespace keel::detail
