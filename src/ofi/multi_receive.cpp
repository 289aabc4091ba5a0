// A buffer is given back once it is closed and its last message is complete.
#include "ofi/multi_receive.hpp"

#include <algorithm>
#include <utility>

#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {

ssize_t MultiReceives::post(const Receiving& receive, Target source) {
  const auto pieces = receive.buffer.pieces();
  if ((receive.flags & FI_MULTI_RECV) != 0 && pieces.size() > 1) return -FI_EINVAL;
  open_.push_back({{pieces.begin(), pieces.end()},
                   source,
                   receive.context,
                   receive.flags,
                   minimum_bytes,
                   OwedEntry(*endpoint_.domain)});
  may_have_lost_source_ |= !source.is_any();
  match();
  return 0;
}

void MultiReceives::match() {
  const bool visits_all = std::exchange(may_have_lost_source_, false) || is_behind_;
  is_behind_ = !try_allocating([&] {
    for (auto next = open_.begin(); next != open_.end();) {
      const auto buffer = next++;
      // One that accepts anybody and stays open has left nothing for the others.
      if (fill(buffer) && buffer->source.is_any() && !visits_all) return;
    }
  });
}

void MultiReceives::on_disconnect(const EndpointInfo& ended) {
  for (Buffer& buffer : open_) {
    if (buffer.source.endpoint() == ended.endpoint) buffer.loss = ended.error.status;
  }
  may_have_lost_source_ = true;
}

void MultiReceives::rename_source(Peer peer, Connection connection) {
  for (std::list<Buffer>* buffers : {&open_, &closed_}) {
    for (Buffer& buffer : *buffers) {
      if (buffer.source.peer() == peer) buffer.source = connection;
    }
  }
}

bool MultiReceives::fill(Position buffer) {
  const Match match{.tag = untagged_bit, .source = buffer->source};
  for (;;) {
    const Result<std::optional<Envelope>> found = endpoint_.worker.probe(match);
    if (!found) {
      acknowledge_loss(endpoint_.worker, match);
      return close(buffer, buffer->loss != Status::ok ? buffer->loss : found.status()), false;
    }
    if (!found.value()) return true;
    // Only an empty buffer cuts a message short: the next may have room for it.
    const std::size_t length_bytes = found.value()->length;
    if (buffer->is_used && length_bytes > buffer->room.front().size()) {
      return close(buffer, Status::ok), false;
    }
    if (!place(buffer, match, length_bytes)) return false;
  }
}

// It throws only before it has claimed the message.
bool MultiReceives::place(Position buffer, const Match& match, std::size_t length_bytes) {
  MutableBuffers slot = buffer->room;
  MutableBytes& room = buffer->room.front();
  void* const start = buffer->is_multi() ? room.data() : nullptr;
  if (buffer->is_multi()) slot = {start, std::min(length_bytes, room.size())};
  endpoint_.receives.make_room();
  const auto report = [this, buffer, start, capacity_bytes = size_of(slot),
                       owed = OwedEntry(*endpoint_.domain)](const Completion& done) {
    Entry entry = entry_for(endpoint_, buffer->context, FI_MSG | FI_RECV, done.message);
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
      give_back_if_done(buffer);
    }
  };
  CompletionHandler handler = report;
  const Claim claim = endpoint_.worker.claim(match).value()->claim;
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

void MultiReceives::close(Position buffer, Status ending) {
  buffer->is_open = false;
  buffer->ending = ending;
  closed_.splice(closed_.end(), open_, buffer);
  give_back_if_done(buffer);
}

// With an entry of its own, where no message's entry has done so.
void MultiReceives::give_back_if_done(Position buffer) {
  if (buffer->is_open || buffer->arriving > 0) return;
  const Outlet& outlet = endpoint_.receives;
  Entry entry{{.op_context = buffer->context, .flags = buffer->flags & FI_MULTI_RECV}};
  if (buffer->ending != Status::ok) {
    entry.fields.flags |= FI_MSG | FI_RECV;
    entry.source = endpoint_.links.address_of(buffer->source);
    outlet.fail(entry, endpoint_.report_failure(buffer->ending, buffer->source));
  } else if (outlet.queue) {
    outlet.queue->push(entry);
  }
  closed_.erase(buffer);
}

bool MultiReceives::cancel(void* context) {
  const auto buffer = std::ranges::find(open_, context, &Buffer::context);
  if (buffer == open_.end()) return false;
  close(buffer, Status::cancelled);
  return true;
}

void MultiReceives::stop() {
  while (!open_.empty()) close(open_.begin(), Status::cancelled);
}

}  // namespace keel::ofi
