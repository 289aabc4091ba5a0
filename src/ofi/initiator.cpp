// An operation is held by its question's request, by the answer, and by the receive of its results.
#include "ofi/initiator.hpp"

#include <algorithm>

#include "ofi/calls.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"

namespace keel::ofi {
namespace {

std::uint64_t completion_flags_of(Question::Kind kind) {
  if (kind == Question::Kind::read) return FI_RMA | FI_READ;
  if (kind == Question::Kind::write) return FI_RMA | FI_WRITE;
  return FI_ATOMIC | (kind == Question::Kind::fetch ? FI_READ : FI_WRITE);
}

}  // namespace

ssize_t Initiator::post(const Access& access) {
  Question question = access.question;
  const std::uint64_t kind = completion_flags_of(question.kind);
  const bool is_small = question.size_bytes <= small_bytes;
  if ((access.flags & impossible_options) != 0) return -FI_EBADFLAGS;
  if (question.size_bytes == invalid_size) return -FI_EINVAL;
  if (!is_small && (access.flags & FI_INJECT) != 0 && (kind & FI_WRITE) != 0) return -FI_EMSGSIZE;
  Peer peer = Peer::none;
  if (const int error = endpoint_.admit(access.target, peer)) return error;

  question.id = ++last_id_;
  std::vector<std::byte>& header = endpoint_.scratch;
  start_header(header, question);
  if (is_small) {
    append(header, access.data);
    append(header, access.compare);
  }
  SendOptions options;
  if ((access.flags & FI_REMOTE_CQ_DATA) != 0) options.immediate = access.immediate;
  const Request request = endpoint_.worker.send_active(
      peer, question_handler, header, is_small ? ConstBuffers() : access.data, options);
  if (!request.pending() && request.status() != Status::ok) return -error_number(request.status());

  const Outlet& outlet = (kind & FI_READ) != 0 ? endpoint_.reads : endpoint_.writes;
  Operation& operation = endpoint_.transmissions.take(outlet, access.context, access.flags, kind);
  operation.target = peer;
  const auto results = access.results.pieces();
  operation.results.assign(results.begin(), results.end());
  if (request.pending()) endpoint_.hold_until(operation, request);
  await(operation, endpoint_.links.connection_of(access.target));
  return 0;
}

void Initiator::confirm(Operation& send, Connection connection) {
  const Question question{.id = ++last_id_};
  Worker& worker = endpoint_.worker;
  const Request request =
      worker.send_active(connection, question_handler, {&question, sizeof question}, {});
  send.results.clear();
  await(send, connection);
  if (!request.pending() && request.status() != Status::ok) settle(question.id, request.status());
  abandon(worker, request);
}

// A question that cannot be sent after all has lost its connection, which ends the wait too.
void Initiator::await(Operation& operation, Connection connection) {
  awaited_.emplace(last_id_, Awaited{&operation, connection});
  ++operation.holds;
}

void Initiator::settle(std::uint64_t id, Status status) {
  endpoint_.release(*awaited_.extract(id).mapped().operation, status);
}

Status Initiator::take_results(Operation& operation, const ActiveMessage& message,
                               ConstBytes data) {
  const MutableBuffers results = operation.results;
  if (data.empty()) data = message.payload;
  if ((message.rendezvous ? message.message.length : data.size()) != size_of(results)) {
    return Status::protocol_error;
  }
  if (message.rendezvous) {
    const Result<Claim> claim = endpoint_.worker.keep(message);
    if (claim) endpoint_.hold_until(operation, endpoint_.worker.receive(claim.value(), results));
    return claim.status();
  }
  for (const MutableBytes piece : operation.results) {
    std::ranges::copy(data.first(piece.size()), piece.begin());
    data = data.subspan(piece.size());
  }
  return Status::ok;
}

void Initiator::on_answer(const ActiveMessage& message) {
  ConstBytes data = message.header;
  const std::optional<Answer> answer = take_head<Answer>(data);
  const auto found = answer ? awaited_.find(answer->id) : awaited_.end();
  if (found == awaited_.end() || found->second.connection != message.message.source) {
    return warn("dropped an answer to no question");
  }
  const bool is_ok = answer->status == Status::ok;
  settle(answer->id,
         is_ok ? take_results(*found->second.operation, message, data) : answer->status);
}

void Initiator::on_disconnect(const EndpointInfo& ended) {
  std::vector<std::uint64_t> lost;
  for (const auto& [id, each] : awaited_) {
    if (each.connection == ended.endpoint) lost.push_back(id);
  }
  std::ranges::sort(lost);
  for (const std::uint64_t id : lost) settle(id, ended.error.status);
}

}  // namespace keel::ofi
