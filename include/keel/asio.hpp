// A worker as a Boost.Asio I/O object, for callbacks, futures and coroutines. It needs the headers
// of Boost 1.74 or later, and no other part of Keel includes it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/asio/async_result.hpp>
#include <boost/asio/execution/context.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/query.hpp>

#include "keel/asio/dial.hpp"
#include "keel/asio/error.hpp"
#include "keel/asio/inbox.hpp"
#include "keel/asio/loop.hpp"
#include "keel/keel.hpp"

namespace keel {

/// A client that a listener has accepted. Its endpoint stays valid until it is closed. The client
/// of a `deferred` listener has no endpoint yet: pass its `request` to a worker's `accept` or
/// `reject`.
struct Accepted {
  Endpoint endpoint = Endpoint::none;
  std::string remote{};
  std::vector<std::byte> greeting{};
  ConnectionRequest request = ConnectionRequest::none;
};

/// An active message whose payload waits to be received or discarded, by its claim.
struct KeptMessage {
  Claim claim = Claim::none;
  Envelope message{};
  std::vector<std::byte> header{};
};

/// Owns a worker, and drives it on an executor for as long as an operation is pending.
///
/// Each `async_` call takes any completion token, and does what the worker's call of that name
/// does. Its handler gets `(boost::system::error_code, Completion)` unless the call says otherwise;
/// it runs once, on its associated executor, and never inside the call that starts the operation.
/// The bytes of every buffer must stay valid until then. Any thread may make any call.
class AsyncWorker {
  // These come first because the calls below deduce their types from them.
  template <class Value, class Token, class Begin>
  auto initiate(Token&& token, Begin begin) {
    auto initiation = [loop = loop_, start = std::move(begin)](auto handler) {
      loop->template start<Value>(std::move(handler), start);
    };
    return boost::asio::async_initiate<Token, void(boost::system::error_code, Value)>(
        std::move(initiation), token);
  }

  template <class Token, class Post>
  auto initiate_request(Token&& token, Post post) {
    auto begin = [make = std::move(post)](detail::AsyncLoop& loop, const auto& operation) {
      loop.follow(*operation, make(loop.worker));
    };
    return initiate<Completion>(std::forward<Token>(token), std::move(begin));
  }

  template <class Value, class Token>
  auto initiate_take(Token&& token, std::shared_ptr<detail::AsyncInbox<Value>> inbox) {
    auto begin = [from = std::move(inbox)](detail::AsyncLoop& loop, const auto& operation) {
      from ? from->take(loop, operation) : loop.finish(*operation, Status::invalid_argument);
    };
    return initiate<Value>(std::forward<Token>(token), std::move(begin));
  }

 public:
  using executor_type = boost::asio::any_io_executor;

  /// Throws `Exception` if no worker can be made, and Boost's error if Asio cannot watch it.
  AsyncWorker(const executor_type& executor, const Context& context)
      : loop_(std::make_shared<detail::AsyncLoop>(
            executor, context.create_worker({.thread_safe = true}).value())) {
    boost::asio::use_service<detail::AsyncService>(
        boost::asio::query(executor, boost::asio::execution::context))
        .add(loop_);
  }
  /// Takes over a worker of a `sim::World`, so that `io.run()` runs in virtual time. Call it in the
  /// worker's task. Afterwards `simulated` serves only to name the worker in the world's calls.
  /// Throws `Exception` for any other worker, or if `io` has a simulated worker already.
  AsyncWorker(boost::asio::io_context& io, Worker& simulated) {
    auto& service = boost::asio::use_service<detail::AsyncService>(
        static_cast<boost::asio::execution_context&>(io));
    if (!simulated.context() || simulated.descriptor() >= 0) {
      throw Exception({Status::invalid_argument,
                       "the worker is not a sim::World's, or an adapter has taken it over; for a "
                       "real worker, give AsyncWorker an executor and a Context"});
    }
    if (service.has_simulated_worker()) {
      throw Exception(
          {Status::invalid_argument,
           "the io_context has a simulated worker already; give each its own, in a task"});
    }
    loop_ = std::make_shared<detail::AsyncLoop>(io, std::move(simulated));
    service.add(loop_);
  }
  AsyncWorker(const AsyncWorker&) = delete;
  AsyncWorker& operator=(const AsyncWorker&) = delete;
  /// Destroys the worker, and pending operations end with the status `aborted` and the code
  /// `operation_aborted`. If the execution context is destroyed first, the worker goes with it, and
  /// handlers are destroyed without being run.
  ~AsyncWorker() { loop_->stop(true); }

  [[nodiscard]] executor_type get_executor() const { return loop_->executor(); }

  /// The worker, for every call but those that drive it: `progress`, `arm` and the waits.
  Worker* operator->() const noexcept { return &loop_->worker; }
  Worker& operator*() const noexcept { return loop_->worker; }

  /// Asks to withdraw every pending operation. One that is too late reports its true outcome.
  void cancel() {
    const std::lock_guard lock(loop_->mutex);
    loop_->cancel_all();
  }

  /// Reports the outcome of a request that was posted on the worker itself.
  template <class Token>
  auto async_wait(Request request, Token&& token) {
    return initiate_request(std::forward<Token>(token), [request](Worker&) { return request; });
  }

  /// Keeps the worker driven until it is cancelled, for peers that access its memory or reach its
  /// own handlers.
  template <class Token>
  auto async_serve(Token&& token) {
    return initiate<Completion>(std::forward<Token>(token), [](detail::AsyncLoop&, const auto&) {});
  }

  /// Completes after `duration` on the worker's clock, and keeps the worker driven meanwhile.
  /// Unlike Asio's timers, it follows the virtual time of a simulated worker.
  template <class Token>
  auto async_sleep(Duration duration, Token&& token) {
    auto begin = [duration](detail::AsyncLoop& loop, const auto& operation) {
      loop.sleep(operation, duration);
    };
    return initiate<Completion>(std::forward<Token>(token), std::move(begin));
  }

  /// @name Connecting
  /// @{

  /// Connects to a listener, and gives `(error_code, EndpointInfo)`. After an error, which the
  /// info explains, there is no endpoint to close.
  template <class Token>
  auto async_connect(std::string_view host_port, const ConnectOptions& options, Token&& token) {
    return initiate<EndpointInfo>(std::forward<Token>(token),
                                  detail::Dial<std::string>(host_port, options));
  }
  /// Connects by address. A cancel does not close an endpoint that is `shared`, in the address
  /// table or already open. The info then holds that endpoint, which is valid until it is closed.
  template <class Token>
  auto async_connect(ConstBytes address, const ConnectOptions& options, Token&& token) {
    return initiate<EndpointInfo>(std::forward<Token>(token),
                                  detail::Dial<Address>(address, options));
  }

  /// Listens for `async_accept`. While `backlog` clients wait for that, others are rejected.
  Result<Listener> listen(std::string_view host_port, const ListenOptions& options = {},
                          std::size_t backlog = 1024) {
    const std::lock_guard lock(loop_->mutex);
    const auto inbox = std::make_shared<detail::AsyncInbox<Accepted>>();
    inbox->limit(backlog);
    const auto admit = [inbox, loop = loop_.get()](const Applicant& client) {
      if (inbox->is_full()) return false;
      inbox->give(*loop, {client.endpoint, std::string(client.remote), copy(client.greeting),
                          client.request});
      return true;
    };
    Result<Listener> listener = loop_->worker.listen(host_port, admit, options);
    if (listener) listeners_[listener.value()] = inbox;
    return listener;
  }
  /// Gives `(error_code, Accepted)`.
  template <class Token>
  auto async_accept(Listener listener, Token&& token) {
    return initiate_take(std::forward<Token>(token), find(listeners_, listener));
  }
  /// Stops listening, drops the clients that wait, and ends each `async_accept` with `closed`.
  Status close(Listener listener) {
    const std::lock_guard lock(loop_->mutex);
    if (const auto entry = listeners_.extract(listener)) {
      for (const auto& client : entry.mapped()->close(*loop_)) turn_away(client.value);
    }
    return loop_->worker.close(listener);
  }

  template <class Token>
  auto async_close(Target target, const CloseOptions& options, Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [=](Worker& worker) { return worker.close(target, options); });
  }

  /// @}
  /// @name Messages
  /// @{

  template <class Token>
  auto async_send(Target target, Tag tag, const ConstBuffers& data, const SendOptions& options,
                  Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [=, held = detail::HeldBuffers(data)](Worker& worker) {
                              return worker.send(target, tag, held.get(), options);
                            });
  }
  template <class Token>
  auto async_receive(const Match& match, const MutableBuffers& buffer, const Deadline& deadline,
                     Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [=, held = detail::HeldBuffers(buffer)](Worker& worker) {
                              return worker.receive(match, held.get(), deadline);
                            });
  }
  template <std::same_as<Claim> Handle, class Token>
  auto async_receive(Handle claim, const MutableBuffers& buffer, const Deadline& deadline,
                     Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [=, held = detail::HeldBuffers(buffer)](Worker& worker) {
                              return worker.receive(claim, held.get(), deadline);
                            });
  }

  template <class Token>
  auto async_send_active(Target target, HandlerId id, const ConstBuffers& header,
                         const ConstBuffers& data, const SendOptions& options, Token&& token) {
    return initiate_request(
        std::forward<Token>(token),
        [=, head = detail::HeldBuffers(header), held = detail::HeldBuffers(data)](Worker& worker) {
          return worker.send_active(target, id, head.get(), held.get(), options);
        });
  }
  /// Keeps the active messages for `id`, for `async_receive_active`. If a message arrives while
  /// `backlog` messages or `backlog_bytes` are queued, the adapter keeps it and pauses its sender,
  /// as `Worker::pause_active` does, until the queue is half empty. A second call sets the worker's
  /// handler and the limits again.
  Status queue_active(HandlerId id, std::size_t backlog = 65536,
                      std::size_t backlog_bytes = std::size_t{256} << 20) {
    const std::lock_guard lock(loop_->mutex);
    auto inbox = find(queues_, id);
    if (!inbox) inbox = std::make_shared<detail::AsyncInbox<KeptMessage>>();
    const auto keep = [inbox, loop = loop_.get()](const ActiveMessage& active) {
      if (inbox->is_full()) inbox->hold_back(*loop, active.message.source);
      const Result<Claim> claim = loop->worker.keep(active);
      if (!claim) return cut_off(*loop, active, claim.error().message);
      inbox->give(*loop, {claim.value(), active.message, copy(active.header)},
                  active.header.size() + active.payload.size());
    };
    if (const Status status = loop_->worker.on_active(id, keep); status != Status::ok)
      return status;
    inbox->limit(backlog, backlog_bytes);
    queues_[id] = inbox;
    return Status::ok;
  }
  /// Removes the worker's handler for `id`, discards the messages that wait, and ends each
  /// `async_receive_active` with `closed`.
  Status close_queue(HandlerId id) {
    const std::lock_guard lock(loop_->mutex);
    const auto entry = queues_.extract(id);
    if (!entry) return Status::invalid_argument;
    for (const auto& kept : entry.mapped()->close(*loop_))
      (void)loop_->worker.discard(kept.value.claim);
    return loop_->worker.on_active(id, {});
  }
  /// Gives `(error_code, KeptMessage)`.
  template <class Token>
  auto async_receive_active(HandlerId id, Token&& token) {
    return initiate_take(std::forward<Token>(token), find(queues_, id));
  }

  /// @}
  /// @name Byte streams
  /// @{

  template <class Token>
  auto async_send_stream(Target target, const ConstBuffers& data, const StreamOptions& options,
                         Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [=, held = detail::HeldBuffers(data)](Worker& worker) {
                              return worker.send_stream(target, held.get(), options);
                            });
  }
  /// With `wait_all`, the buffer may hold some bytes after an error or a cancel. The `Completion`
  /// says how many.
  template <class Token>
  auto async_receive_stream(Target target, const MutableBuffers& buffer,
                            const StreamOptions& options, Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [=, held = detail::HeldBuffers(buffer)](Worker& worker) {
                              return worker.receive_stream(target, held.get(), options);
                            });
  }

  /// @}
  /// @name Remote memory access
  /// @{

  template <class Token>
  auto async_put(Target target, const RemoteKey& key, std::uint64_t offset,
                 const ConstBuffers& data, const PutOptions& options, Token&& token) {
    const bool has_own_key = options.signal && options.signal->key != nullptr;
    return initiate_request(std::forward<Token>(token),
                            [=, signal_key = has_own_key ? *options.signal->key : RemoteKey(),
                             held = detail::HeldBuffers(data)](Worker& worker) {
                              PutOptions own = options;
                              if (has_own_key) own.signal->key = &signal_key;
                              return worker.put(target, key, offset, held.get(), own);
                            });
  }
  template <class Token>
  auto async_get(Target target, const RemoteKey& key, std::uint64_t offset,
                 const MutableBuffers& buffer, const Deadline& deadline, Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [=, held = detail::HeldBuffers(buffer)](Worker& worker) {
                              return worker.get(target, key, offset, held.get(), deadline);
                            });
  }
  template <class Token>
  auto async_atomic(Target target, const RemoteKey& key, std::uint64_t offset,
                    const Atomic& operation, void* fetched, const Deadline& deadline,
                    Token&& token) {
    return initiate_request(std::forward<Token>(token), [=](Worker& worker) {
      return worker.atomic(target, key, offset, operation, fetched, deadline);
    });
  }
  /// These copy the blocks or pairs, the keys and the notification's header.
  template <class Token>
  auto async_get_batch(Target target, std::span<const GetBlock> blocks, const BatchOptions& options,
                       Token&& token) {
    return initiate_request(
        std::forward<Token>(token),
        [target, held = detail::HeldBlocks(blocks), own = detail::HeldBatchOptions(options)](
            Worker& worker) { return worker.get_batch(target, held.get(), own.get()); });
  }
  template <class Token>
  auto async_get_batch(Target target, const BlockList& list, std::span<const BlockPair> pairs,
                       const BatchOptions& options, Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [target, list, held = std::vector(pairs.begin(), pairs.end()),
                             own = detail::HeldBatchOptions(options)](Worker& worker) {
                              return worker.get_batch(target, list, held, own.get());
                            });
  }
  template <class Token>
  auto async_put_batch(Target target, std::span<const PutBlock> blocks, const BatchOptions& options,
                       Token&& token) {
    return initiate_request(
        std::forward<Token>(token),
        [target, held = detail::HeldBlocks(blocks), own = detail::HeldBatchOptions(options)](
            Worker& worker) { return worker.put_batch(target, held.get(), own.get()); });
  }
  template <class Token>
  auto async_put_batch(Target target, const BlockList& list, std::span<const BlockPair> pairs,
                       const BatchOptions& options, Token&& token) {
    return initiate_request(std::forward<Token>(token),
                            [target, list, held = std::vector(pairs.begin(), pairs.end()),
                             own = detail::HeldBatchOptions(options)](Worker& worker) {
                              return worker.put_batch(target, list, held, own.get());
                            });
  }
  template <class Token>
  auto async_flush(Target target, const Deadline& deadline, const FlushOptions& options,
                   Token&& token) {
    return initiate_request(std::forward<Token>(token), [=](Worker& worker) {
      return worker.flush(target, deadline, options);
    });
  }
  template <class Token>
  auto async_flush(Target target, const Deadline& deadline, Token&& token) {
    return async_flush(target, deadline, {}, std::forward<Token>(token));
  }

  /// @}

 private:
  static std::vector<std::byte> copy(ConstBytes bytes) { return {bytes.begin(), bytes.end()}; }

  void turn_away(const Accepted& client) {
    if (client.request == ConnectionRequest::none) return loop_->drop(client.endpoint);
    (void)loop_->worker.reject(client.request);
  }

  static void cut_off(detail::AsyncLoop& loop, const ActiveMessage& active,
                      const std::string& why) {
    const Result<EndpointInfo> sender = loop.worker.info(active.message.source);
    if (!sender) return;
    (void)warn(loop.worker, "cuts off " + sender->remote + ", whose active message for handler " +
                                std::to_string(active.message.tag) + " cannot be kept: " + why);
    // Unlike a forced close, this keeps the sender's tagged messages that have arrived.
    loop.drop(active.message.source, {.deadline = {TimePoint::min()}});
  }

  template <class Key, class Inbox>
  Inbox find(const std::map<Key, Inbox>& inboxes, Key key) {
    const std::lock_guard lock(loop_->mutex);
    const auto found = inboxes.find(key);
    return found == inboxes.end() ? nullptr : found->second;
  }

  std::shared_ptr<detail::AsyncLoop> loop_;
  std::map<Listener, std::shared_ptr<detail::AsyncInbox<Accepted>>> listeners_;
  std::map<HandlerId, std::shared_ptr<detail::AsyncInbox<KeptMessage>>> queues_;
};

}  // namespace keel
