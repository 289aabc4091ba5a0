// Nothing in a question is trusted: one that does not add up is answered with an error.
#include "ofi/target.hpp"

#include <algorithm>

#include "ofi/atomics.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"
#include "ofi/region.hpp"

namespace keel::ofi {
namespace {

// One question, from its arrival to its answer.
struct Service {
  Endpoint& endpoint;
  Question question;
  Envelope from;
  Region* region = nullptr;
  MutableBytes memory{};

  [[nodiscard]] bool is_read() const {
    return question.kind == Question::Kind::read ||
           (question.kind == Question::Kind::fetch && question.op == FI_ATOMIC_READ);
  }

  [[nodiscard]] std::uint64_t rights() const {
    if (is_read()) return FI_REMOTE_READ;
    return FI_REMOTE_WRITE | (question.kind == Question::Kind::fetch ? FI_REMOTE_READ : 0);
  }

  Request send_answer(Status status, ConstBytes data) const {
    const bool is_small = data.size() <= small_bytes;
    start_header(endpoint.scratch, Answer{question.id, status});
    if (is_small) append(endpoint.scratch, data);
    return endpoint.worker.send_active(from.source, answer_handler, endpoint.scratch,
                                       is_small ? ConstBytes() : data);
  }

  void answer(Status status, ConstBytes data = {}) const {
    endpoint.backlog.add(from.source, send_answer(status, data));
  }

  // Tells the owner of the memory.
  void report() const {
    const std::uint64_t access = is_read() ? FI_REMOTE_READ : FI_REMOTE_WRITE;
    region->count(access);
    (is_read() ? endpoint.remote_reads : endpoint.remote_writes).succeed({}, silent);
    if (!from.immediate || !endpoint.receives.queue) return;
    const bool is_atomic = question.kind >= Question::Kind::update;
    Entry entry = entry_for(endpoint, nullptr, access | (is_atomic ? FI_ATOMIC : FI_RMA), from);
    entry.fields.len = memory.size();
    entry.fields.tag = 0;
    endpoint.receives.queue->push(entry);
  }

  // The region cannot close while the worker has its memory.
  void finish_after(Request transfer) const {
    const auto visit = region->visits.insert(region->visits.end(), {&endpoint, from.source});
    endpoint.backlog.await(from.source, transfer,
                           [service = *this, visit](const Completion& completion) {
                             if (!service.is_read()) service.answer(completion.cause);
                             if (completion.status == Status::ok) service.report();
                             service.region->visits.erase(visit);
                           });
  }

  void read() const {
    const Request request = send_answer(Status::ok, memory);
    if (request.pending() && memory.size() > small_bytes) return finish_after(request);
    endpoint.backlog.add(from.source, request);
    report();
  }

  void write(const ActiveMessage& message, ConstBytes data) const {
    if (data.empty()) data = message.payload;
    if ((message.rendezvous ? from.length : data.size()) != memory.size()) {
      return answer(Status::protocol_error);
    }
    if (message.rendezvous) {
      const Result<Claim> claim = endpoint.worker.keep(message);
      if (!claim) return answer(claim.status());
      return finish_after(endpoint.worker.receive(claim.value(), memory));
    }
    std::ranges::copy(data, memory.begin());
    answer(Status::ok);
    report();
  }

  void update(ConstBytes operands) const {
    std::array<std::byte, small_bytes> earlier;
    if (!apply_atomic(question.datatype, question.op, memory, operands, earlier)) {
      return answer(Status::protocol_error);
    }
    const bool fetches = question.kind == Question::Kind::fetch;
    answer(Status::ok, std::span(earlier).first(fetches ? memory.size() : 0));
    report();
  }
};

}  // namespace

void serve(Endpoint& endpoint, const ActiveMessage& message) {
  const Connection asker = message.message.source;
  if (!endpoint.backlog.admits(asker)) return;
  ConstBytes data = message.header;
  const std::optional<Question> question = take_head<Question>(data);
  if (!question) return warn("dropped a question that was cut short");
  Service service{endpoint, *question, message.message};
  if (question->kind == Question::Kind::confirm) {
    return service.answer(endpoint.has_missed_message(asker) ? Status::closed : Status::ok);
  }
  if (question->kind > Question::Kind::fetch) return service.answer(Status::unsupported);

  const auto region = endpoint.domain->regions.find(question->key);
  if (region == endpoint.domain->regions.end()) return service.answer(Status::invalid_key);
  service.region = region->second;
  const Status status = service.region->locate(*question, service.rights(), service.memory);
  if (status != Status::ok) return service.answer(status);
  if (question->kind == Question::Kind::read) return service.read();
  if (question->kind == Question::Kind::write) return service.write(message, data);
  service.update(data);
}

bool Backlog::admits(Connection asker) {
  const auto found = counts_.find(asker);
  if (found == counts_.end() || found->second < max_unsent_answers) return true;
  const Result<EndpointInfo> info = endpoint_.worker.info(asker);
  warn("gave up the connection to " + (info ? info->remote : "a peer") + ", which has not read " +
       std::to_string(found->second) + " answers; it must keep to the size of its transmit queue");
  endpoint_.give_up(asker);
  return false;
}

void Backlog::await(Connection asker, Request request, CompletionHandler then) {
  ++counts_[asker];
  when_complete(endpoint_.worker, request,
                [this, asker, then = std::move(then)](const Completion& completion) {
                  if (--counts_[asker] == 0) counts_.erase(asker);
                  if (then) then(completion);
                });
}

}  // namespace keel::ofi
