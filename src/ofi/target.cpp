// Nothing in a question is trusted: one that does not add up is answered with an error.
#include "ofi/target.hpp"

#include <algorithm>

#include "ofi/atomics.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"
#include "ofi/region.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {
namespace {

// One question, from its arrival to its answer.
struct Reply {
  Endpoint& endpoint;
  Question question;
  Envelope from;
  // For each extent.
  std::array<Region*, max_extents> regions{};
  std::array<MutableBytes, max_extents> pieces{};

  [[nodiscard]] std::span<const MutableBytes> memory() const {
    return std::span(pieces).first(question.extent_count);
  }

  [[nodiscard]] std::size_t size_bytes() const {
    std::size_t total = 0;
    for (const MutableBytes piece : memory()) total += piece.size();
    return total;
  }

  [[nodiscard]] bool fetches() const {
    return question.kind == Question::Kind::read || question.kind == Question::Kind::fetch;
  }

  [[nodiscard]] bool modifies() const {
    return question.kind != Question::Kind::read &&
           (question.kind != Question::Kind::fetch || question.op != FI_ATOMIC_READ);
  }

  // Takes the extents off the front of `header`.
  Status locate(ConstBytes& header) {
    if (question.extent_count == 0 || question.extent_count > max_extents) {
      return Status::protocol_error;
    }
    const std::uint64_t rights =
        (fetches() ? FI_REMOTE_READ : 0) | (modifies() ? FI_REMOTE_WRITE : 0);
    for (std::size_t index = 0; index < question.extent_count; ++index) {
      const std::optional<Extent> extent = take_head<Extent>(header);
      if (!extent) return Status::protocol_error;
      const auto region = endpoint.domain->regions.find(extent->key);
      if (region == endpoint.domain->regions.end()) return Status::invalid_key;
      regions[index] = region->second;
      const Status status = regions[index]->locate(*extent, rights, pieces[index]);
      if (status != Status::ok) return status;
    }
    return Status::ok;
  }

  Request send_answer(Status status, const ConstBuffers& data) const {
    const bool is_small = size_of(data) <= small_bytes;
    start_header(endpoint.scratch, Answer{question.id, status});
    if (is_small) append(endpoint.scratch, data);
    return endpoint.worker.send_active(from.source, answer_handler, endpoint.scratch,
                                       is_small ? ConstBuffers() : data);
  }

  void answer(Status status, const ConstBuffers& data = {}) const {
    if (!try_allocating([&] { endpoint.backlog.add(from.source, send_answer(status, data)); })) {
      endpoint.give_up(from.source);
    }
  }

  // Tells the owner of the memory. An atomic that fetches is a read to the endpoint's counters, and
  // a write to a region's.
  void report() const {
    const std::uint64_t access = modifies() ? FI_REMOTE_WRITE : FI_REMOTE_READ;
    for (const auto* next = regions.begin(); next != regions.begin() + question.extent_count;
         ++next) {
      if (std::find(regions.begin(), next, *next) == next) (*next)->count(access);
    }
    (fetches() ? endpoint.remote_reads : endpoint.remote_writes).succeed({}, silent);
    if (!from.immediate || !endpoint.receives.queue) return;
    const bool is_atomic = question.kind >= Question::Kind::update;
    Entry entry = entry_for(endpoint, nullptr, access | (is_atomic ? FI_ATOMIC : FI_RMA), from);
    entry.fields.len = size_bytes();
    entry.fields.tag = 0;
    endpoint.receives.queue->push(entry);
  }

  // What ends a transfer. For as long as it exists, the regions cannot close.
  CompletionHandler begin_transfer() const {
    auto transfers = std::make_shared<std::array<Region::Transfer, max_extents>>();
    for (std::size_t index = 0; index < question.extent_count; ++index) {
      regions[index]->transfers.push_back((*transfers)[index] = {{}, &endpoint, from.source});
    }
    return
        [reply = *this, transfers, owed = CqReservation(*endpoint.domain)](const Completion& done) {
          if (reply.modifies()) reply.answer(done.cause);
          if (done.status == Status::ok) reply.report();
        };
  }

  void read() const {
    const Request request = send_answer(Status::ok, ConstPieces(memory()));
    if (request.pending() && size_bytes() > small_bytes) {
      return endpoint.backlog.await(from.source, request, begin_transfer());
    }
    endpoint.backlog.add(from.source, request);
    report();
  }

  void write(const ActiveMessage& message, ConstBytes data) const {
    if (data.empty()) data = message.payload;
    if ((message.rendezvous ? from.length : data.size()) != size_bytes()) {
      return answer(Status::protocol_error);
    }
    if (message.rendezvous) {
      const Result<Claim> claim = endpoint.worker.keep(message);
      if (!claim) return answer(claim.status());
      const Request request = endpoint.worker.receive(claim.value(), memory());
      if (is_refused(request)) endpoint.worker.discard(claim.value());
      return endpoint.backlog.await_in_order(from.source, request, begin_transfer());
    }
    scatter(data, memory());
    answer(Status::ok);
    report();
  }

  void update(ConstBytes operands) const {
    std::array<std::byte, small_bytes> earlier;
    if (!apply_atomic(question.datatype, question.op, memory(), operands, earlier)) {
      return answer(Status::protocol_error);
    }
    answer(Status::ok, {earlier.data(), fetches() ? size_bytes() : 0});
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
  Reply reply{endpoint, *question, message.message};
  if (question->kind == Question::Kind::confirm) {
    return reply.answer(endpoint.has_missed_message(asker) ? Status::closed : Status::ok);
  }
  if (question->kind > Question::Kind::fetch) return reply.answer(Status::unsupported);
  if (const Status status = reply.locate(data); status != Status::ok) return reply.answer(status);
  endpoint.receives.make_room();
  if (question->kind == Question::Kind::read) return reply.read();
  if (question->kind == Question::Kind::write) return reply.write(message, data);
  reply.update(data);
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
                  then(completion);
                });
}

void Backlog::await_in_order(Connection asker, Request request, CompletionHandler then) {
  InOrder& own = in_order_[asker].emplace_back(InOrder{std::move(then)});
  const auto finish = [this, asker, &own](const Completion& completion) {
    own.completion = completion;
    std::list<InOrder>& all = in_order_[asker];
    for (; !all.empty() && all.front().completion.status != Status::pending; all.pop_front()) {
      all.front().then(all.front().completion);
    }
    if (all.empty()) in_order_.erase(asker);
  };
  if (try_allocating([&] { await(asker, request, finish); })) return;
  endpoint_.give_up(asker);
  finish({Status::limit_reached});
}

void Backlog::add(Connection asker, Request answer) {
  // Its asker would otherwise wait for ever.
  if (answer.status() == Status::limit_reached) return endpoint_.give_up(asker);
  if (!answer.pending()) return;
  // The request is pending, so this handler cannot run before the next line.
  await(asker, answer, [this](const Completion& /*done*/) { endpoint_.domain->remove_unsent(); });
  endpoint_.domain->add_unsent();
}

}  // namespace keel::ofi
