// Runs the handlers of active messages, and keeps the data that they may hold on to.
#include "ucp/active.hpp"

#include <algorithm>
#include <bit>

#include "ucp/worker.hpp"
#include "util/allocation.hpp"

namespace keel::ucp {

ActiveMessages::ActiveMessages(UcpWorker& worker, std::size_t alignment)
    : worker_(worker), alignment_(alignment) {
  const auto handler = [this](const ActiveMessage& message) { on_verdict(message); };
  if (worker_.keel.on_active(verdict_id, handler) != Status::ok) throw std::bad_alloc();
}

Code ActiveMessages::set_handler(HandlerId id, const AmHandler& handler) {
  if (id >= id_limit) return refuse(Code::invalid_param, "an active message's ID has 16 bits");
  handlers_.resize(std::max<std::size_t>(handlers_.size(), id + 1));
  ActiveHandler inner;
  if (handler.call != nullptr || handler.old_call != nullptr)
    inner = [this](const ActiveMessage& message) { on_message(message); };
  const Status status = worker_.keel.on_active(id, std::move(inner));
  if (status == Status::ok) handlers_[id] = handler;
  return code_of(status);
}

void ActiveMessages::on_message(const ActiveMessage& message) {
  const Envelope& envelope = message.message;
  const Arrival arrival{static_cast<HandlerId>(envelope.tag), envelope.source,
                        std::bit_cast<AmImmediate>(envelope.immediate.value_or(0)), message.header};
  void* data = const_cast<std::byte*>(message.payload.data());
  if (message.rendezvous || !waiting_.empty() || handlers_[arrival.id].wants_persistent_data ||
      (reinterpret_cast<std::uintptr_t>(data) & (alignment_ - 1)) != 0) [[unlikely]] {
    return on_unusual_message(message, arrival);
  }
  worker_.bytes_received += message.payload.size();
  if (call(arrival, data, message.payload.size(), 0) == Code::in_progress) [[unlikely]] {
    log(LogLevel::warning,
        "ucp: a handler cannot keep data that came without UCP_AM_RECV_ATTR_FLAG_DATA; set it "
        "with UCP_AM_FLAG_PERSISTENT_DATA");
  }
}

[[gnu::noinline]] void ActiveMessages::on_unusual_message(const ActiveMessage& message,
                                                          const Arrival& arrival) {
  const bool needs_fetch = message.rendezvous && (arrival.immediate.is_eager != 0 ||
                                                  handlers_[arrival.id].old_call != nullptr);
  std::list<Waiting> added;
  const bool has_memory = try_allocating([&] {
    Waiting& waiting = added.emplace_back(Waiting{arrival, {}, {}});
    if (needs_fetch || waiting_.contains(arrival.source)) {
      waiting.header.assign(arrival.header.begin(), arrival.header.end());
      waiting.arrival.header = waiting.header;
      waiting_.try_emplace(arrival.source);
    }
    waiting.data = keep(message);
  });
  const auto queue = waiting_.find(arrival.source);
  if (!has_memory) {
    if (queue != waiting_.end() && queue->second.empty()) waiting_.erase(queue);
    return give_up(arrival.source);
  }
  if (queue == waiting_.end()) return deliver_kept(arrival, std::move(added.front().data));
  queue->second.splice(queue->second.end(), added);
  queue->second.back().needs_fetch = needs_fetch;
  deliver_waiting(arrival.source);
}

ReceivedBuffer ActiveMessages::keep(const ActiveMessage& message) {
  ReceivedBuffer kept = ReceivedBuffer::allocate(message.payload.size(), alignment_);
  std::ranges::copy(message.payload, kept.memory.get());
  if (!message.rendezvous) return kept;
  const Result<Claim> claim = worker_.keel.keep(message);
  if (!claim) throw std::bad_alloc();
  kept.size_bytes = message.message.length;
  kept.rendezvous = {*claim, message.message.source, message.message.immediate.value_or(0)};
  return kept;
}

void ActiveMessages::fetch(Waiting& waiting) noexcept {
  const Rendezvous rendezvous = *waiting.data.rendezvous;
  waiting.needs_fetch = false;
  Request posted(Status::limit_reached);
  if (try_allocating(
          [&] { waiting.data = ReceivedBuffer::allocate(waiting.data.size_bytes, alignment_); }))
    posted = worker_.keel.receive(rendezvous.claim, waiting.data.bytes());
  waiting.fetch = posted.status();
  if (!posted.pending()) return decline(rendezvous, Code::no_memory);
  worker_.keel.on_complete(posted, [this, &waiting](const Completion& outcome) {
    waiting.fetch = outcome.status;
    deliver_waiting(waiting.arrival.source);
  });
}

// No message arrives while a handler runs, so nothing else changes the queue.
void ActiveMessages::deliver_waiting(Endpoint source) {
  std::list<Waiting>& queue = waiting_[source];
  while (!queue.empty()) {
    std::for_each_n(queue.begin(), std::min(queue.size(), most_fetches), [this](Waiting& each) {
      if (each.needs_fetch) fetch(each);
    });
    if (queue.front().fetch == Status::pending) return;
    Waiting next = std::move(queue.front());
    queue.pop_front();
    if (next.fetch == Status::ok) deliver_kept(next.arrival, std::move(next.data));
  }
  waiting_.erase(source);
}

void ActiveMessages::deliver_kept(const Arrival& arrival, ReceivedBuffer data) {
  void* const address = data.memory.get();
  const std::size_t length = data.size_bytes;
  const bool is_rendezvous = data.rendezvous.has_value();
  data.is_being_delivered = true;
  if (!try_allocating([&] { worker_.buffers.emplace(address, std::move(data)); }))
    return give_up(arrival.source);
  if (!is_rendezvous) worker_.bytes_received += length;
  const Code status =
      call(arrival, address, length,
           is_rendezvous ? AmReceiveParams::is_rendezvous : AmReceiveParams::may_keep_data);
  // The handler may have given the data back, and another buffer may have its address by now.
  const auto kept = worker_.buffers.find(address);
  if (kept == worker_.buffers.end() || !std::exchange(kept->second.is_being_delivered, false) ||
      status == Code::in_progress)
    return;
  const auto unused = worker_.buffers.extract(kept);
  if (is_rendezvous) decline(*unused.mapped().rendezvous, status);
}

Code ActiveMessages::call(const Arrival& arrival, void* data, std::size_t length,
                          std::uint64_t attributes) {
  const AmHandler handler = handlers_[arrival.id];
  AmReceiveParams params{attributes, nullptr};
  if (worker_.is_ending) [[unlikely]]
    return Code::canceled;
  if (arrival.immediate.wants_reply != 0) {
    const UcpEndpoint* endpoint = nullptr;
    const auto find = [&] {
      endpoint = worker_.connections.for_reply(arrival.source, arrival.immediate.number);
    };
    if (!try_allocating(find)) give_up(arrival.source);
    if (endpoint == nullptr) return Code::canceled;  // as in UCX, for an endpoint that has gone
    params = {attributes | AmReceiveParams::has_reply_endpoint, endpoint->handle()};
  }
  if (handler.call != nullptr) [[likely]] {
    const void* header = arrival.header.empty() ? nullptr : arrival.header.data();
    return handler.call(handler.argument, header, arrival.header.size(), data, length, &params);
  }
  if (handler.old_call == nullptr || !arrival.header.empty() ||
      attributes == AmReceiveParams::is_rendezvous) {
    return refuse(Code::invalid_param,
                  "an active message is dropped, since its ID has no handler that can take it");
  }
  return handler.old_call(handler.argument, data, length, params.reply_endpoint,
                          attributes == AmReceiveParams::may_keep_data ? old_am_may_keep_data : 0);
}

// The verdict must reach the sender before the discard does.
void ActiveMessages::decline(const Rendezvous& rendezvous, Code verdict) noexcept {
  Worker& keel = worker_.keel;
  const Claim claim = rendezvous.claim;
  const Request sent = keel.send_active(rendezvous.source, verdict_id, {&verdict, sizeof verdict},
                                        {}, {.immediate = rendezvous.immediate});
  if (!sent.pending()) return void(keel.discard(claim));
  keel.on_complete(sent, [&keel, claim](const Completion& /*outcome*/) { keel.discard(claim); });
}

void ActiveMessages::on_verdict(const ActiveMessage& message) noexcept {
  const auto immediate = std::bit_cast<AmImmediate>(message.message.immediate.value_or(0));
  UcpEndpoint* endpoint = worker_.connections.find(message.message.source, immediate.number);
  if (endpoint == nullptr || message.header.size() != sizeof(Code)) return;
  const auto status = static_cast<Code>(message.header.front());
  const auto send = std::ranges::find(endpoint->pending, immediate.serial, &UcpRequest::serial);
  if (send != endpoint->pending.end() && status <= Code::ok && status > Code::last)
    send->verdict = status;
}

// A message that cannot be kept would be lost unnoticed, so its connection fails.
void ActiveMessages::give_up(Endpoint source) noexcept {
  log(LogLevel::warning, "ucp: a connection ends, since there is no memory for its active message");
  worker_.connections.fail(source, Code::no_memory);
}

Code ActiveMessages::release(const void* data) noexcept {
  const auto taken = worker_.buffers.extract(data);
  if (taken.empty()) return refuse_handle("received data");
  if (const auto& rendezvous = taken.mapped().rendezvous) decline(*rendezvous, Code::ok);
  return Code::ok;
}

}  // namespace keel::ucp
