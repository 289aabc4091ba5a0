// A buffer is released to the client once it is closed and its last message is complete.
#include "ofi/receive_queue.hpp"

#include <algorithm>
#include <utility>

#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {

ssize_t ReceiveQueue::post(const ReceiveArgs& receive, const Match& own_match, bool is_resolved) {
  const auto pieces = receive.buffer.pieces();
  if ((receive.flags & FI_MULTI_RECV) != 0 && pieces.size() > 1) return -FI_EINVAL;
  open_.push_back({{pieces.begin(), pieces.end()},
                   own_match,
                   is_resolved ? FI_ADDR_UNSPEC : receive.source,
                   receive.context,
                   receive.flags,
                   minimum_bytes,
                   CqReservation(*endpoint_.domain)});
  may_have_lost_source_ |= !is_resolved || !own_match.source.is_any();
  match();
  return 0;
}

void ReceiveQueue::match() {
  const bool visits_all = std::exchange(may_have_lost_source_, false) || needs_match_;
  needs_match_ = !try_allocating([&] {
    for (auto next = open_.begin(); next != open_.end();) {
      const auto buffer = next++;
      if (!fill(buffer) || !try_post(buffer)) continue;
      // One that accepts every message of its kind has left nothing for the others.
      const bool accepts_all = (buffer->flags & FI_MSG) != 0 && buffer->match.source.is_any() &&
                               buffer->unresolved_source == FI_ADDR_UNSPEC;
      if (accepts_all && !visits_all) return;
    }
  });
}

void ReceiveQueue::on_disconnect(const EndpointInfo& ended) {
  for (Buffer& buffer : open_) {
    if (buffer.match.source.endpoint() == ended.endpoint) buffer.loss = ended.error.status;
  }
  may_have_lost_source_ = true;
}

void ReceiveQueue::rename_source(Peer peer, Connection connection) {
  for (std::list<Buffer>* buffers : {&open_, &closed_}) {
    for (Buffer& buffer : *buffers) {
      if (buffer.match.source.peer() == peer) buffer.match.source = connection;
    }
  }
}

bool ReceiveQueue::fill(Position buffer) {
  Match& match = buffer->match;
  if (buffer->unresolved_source != FI_ADDR_UNSPEC) {
    if (!endpoint_.links.find_source(buffer->unresolved_source, match)) return true;
    buffer->unresolved_source = FI_ADDR_UNSPEC;
  }
  for (;;) {
    const Result<std::optional<Envelope>> found = endpoint_.worker.probe(match);
    if (!found) {
      acknowledge_loss(endpoint_.worker, match);
      return close(buffer, buffer->loss != Status::ok ? buffer->loss : found.status()), false;
    }
    if (!found.value()) return true;
    // Only an unused buffer truncates a message, since the next buffer may have room for it.
    const std::size_t length_bytes = found.value()->length;
    if (buffer->is_used && length_bytes > buffer->room.front().size()) {
      return close(buffer, Status::ok), false;
    }
    if (!place(buffer, length_bytes)) return false;
  }
}

// Posts the oldest buffer to the worker, if it is no multi-receive and its source is known.
bool ReceiveQueue::try_post(Position buffer) {
  if (buffer != open_.begin() || buffer->is_multi() ||
      buffer->unresolved_source != FI_ADDR_UNSPEC) {
    return true;
  }
  endpoint_.receptions.prepare(endpoint_.receives);
  const ReceiveArgs receive{
      .buffer = buffer->room, .context = buffer->context, .flags = buffer->flags};
  if (post_to_worker(endpoint_, receive, size_of(receive.buffer), buffer->match) != 0) return true;
  open_.erase(buffer);
  return false;
}

// It throws only before it has claimed the message.
bool ReceiveQueue::place(Position buffer, std::size_t length_bytes) {
  MutableBuffers slot = buffer->room;
  MutableBytes& room = buffer->room.front();
  void* const start = buffer->is_multi() ? room.data() : nullptr;
  if (buffer->is_multi()) slot = {start, std::min(length_bytes, room.size())};
  endpoint_.receives.make_room();
  const auto report = [this, buffer, start, capacity_bytes = size_of(slot),
                       owed = CqReservation(*endpoint_.domain)](const Completion& done) {
    Entry entry = entry_for(endpoint_, buffer->context, buffer->kind(), done.message);
    entry.fields.buf = start;
    --buffer->arriving;
    std::uint64_t flags = buffer->flags;
    const bool is_last = !buffer->is_open && buffer->arriving == 0 && buffer->ending == Status::ok;
    if (is_last && buffer->is_multi()) {
      entry.fields.flags |= FI_MULTI_RECV;
      flags |= FI_COMPLETION;
    }
    report_receive(endpoint_, entry, flags, capacity_bytes, done, {});
    if (is_last) {
      closed_.erase(buffer);
    } else {
      release_if_done(buffer);
    }
  };
  CompletionHandler handler = report;
  const Claim claim = endpoint_.worker.claim(buffer->match).value()->claim;
  if (buffer->is_multi()) room = room.subspan(size_of(slot));
  buffer->is_used = true;
  ++buffer->arriving;
  const bool stays_open =
      buffer->is_multi() && !room.empty() && room.size() >= buffer->minimum_bytes;
  if (!stays_open) close(buffer, Status::ok);
  const Request request = endpoint_.worker.receive(claim, slot);
  if (is_refused(request)) endpoint_.worker.discard(claim);
  // An eager message is reported now, and so no later than a tagged one that was sent after it.
  const Completion completion = endpoint_.worker.test(request);
  if (completion.status != Status::pending) {
    report(completion);
  } else {
    endpoint_.worker.on_complete(request, std::move(handler));
  }
  return stays_open;
}

void ReceiveQueue::close(Position buffer, Status ending) {
  buffer->is_open = false;
  buffer->ending = ending;
  closed_.splice(closed_.end(), open_, buffer);
  release_if_done(buffer);
}

// The release gets a CQ entry of its own, since no message's entry has reported it.
void ReceiveQueue::release_if_done(Position buffer) {
  if (buffer->is_open || buffer->arriving > 0) return;
  const Binding& binding = endpoint_.receives;
  Entry entry{{.op_context = buffer->context, .flags = buffer->flags & FI_MULTI_RECV}};
  if (buffer->ending != Status::ok) {
    entry.fields.flags |= buffer->kind();
    entry.source = endpoint_.links.address_of(buffer->match.source);
    binding.fail(entry, endpoint_.report_failure(buffer->ending, buffer->match.source));
  } else if (binding.queue) {
    binding.queue->push(entry);
  }
  closed_.erase(buffer);
}

bool ReceiveQueue::cancel(void* context) {
  const auto buffer = std::ranges::find(open_, context, &Buffer::context);
  if (buffer == open_.end()) return false;
  close(buffer, Status::cancelled);
  needs_match_ = true;
  return true;
}

void ReceiveQueue::abort_unresolved(fi_addr_t address) {
  for (auto next = open_.begin(); next != open_.end();) {
    const auto buffer = next++;
    if (buffer->unresolved_source == address) close(buffer, Status::aborted);
  }
  needs_match_ = true;
}

void ReceiveQueue::stop() {
  while (!open_.empty()) close(open_.begin(), Status::cancelled);
}

}  // namespace keel::ofi
