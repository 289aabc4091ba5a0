// Counts what each flush still waits for.
#include "ucp/flushes.hpp"

#include <algorithm>

#include "ucp/worker.hpp"

namespace keel::ucp {

void Flushes::add_eager_send(UcpRequest& send, Handle endpoint) noexcept {
  send.eager_sender = endpoint;
  last_serial_ = send.serial;
  ++eager_sends_;
}

void Flushes::complete_eager_send(UcpRequest& send, Code status) {
  Handle endpoint = std::exchange(send.eager_sender, nullptr);
  --eager_sends_;
  std::list<Flush> ended;
  for (auto next = flushes_.begin(); next != flushes_.end();) {
    const auto flush = next++;
    const bool is_covered = (flush->endpoint == nullptr || flush->endpoint == endpoint) &&
                            static_cast<std::int32_t>(flush->last_serial - send.serial) >= 0;
    if (!is_covered) continue;
    if (status != Code::ok) flush->request->late_status = status;
    if (--flush->awaited == 0) ended.splice(ended.end(), flushes_, flush);
  }
  send.complete(status);
  for (Flush& flush : ended) flush.then(*flush.request, flush.outcome);
}

UcpRequest& Flushes::start(UcpEndpoint* endpoint, const RequestParams& params, Then then) {
  const auto is_eager = [](const UcpRequest& each) { return each.eager_sender != nullptr; };
  const std::size_t sends =
      endpoint == nullptr
          ? eager_sends_
          : static_cast<std::size_t>(std::ranges::count_if(endpoint->pending, is_eager));
  const auto flush =
      flushes_.insert(flushes_.end(), {endpoint == nullptr ? nullptr : endpoint->handle(),
                                       last_serial_, sends + 1, std::move(then)});
  const Request posted = worker_.keel.flush(
      endpoint == nullptr ? Target() : Target(endpoint->connection), {}, {FlushMessages::sent});
  const Status awaited = worker_.keel.on_complete(posted, [this, flush](const Completion& outcome) {
    flush->outcome = outcome;
    if (--flush->awaited != 0) return;
    const Flush ended = std::move(*flush);
    flushes_.erase(flush);
    ended.then(*ended.request, outcome);
  });
  if (awaited != Status::ok) {
    flushes_.erase(flush);
    throw std::bad_alloc();
  }
  flush->request = &worker_.make_request(UcpRequest::Kind::operation, params);
  return *flush->request;
}

}  // namespace keel::ucp
