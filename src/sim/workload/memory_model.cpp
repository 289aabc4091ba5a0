// Works out by when each access took effect, and checks every value that was read against that.
#include "sim/workload/memory_model.hpp"

#include <algorithm>
#include <cstring>

#include "sim/workload/word_history.hpp"

namespace keel::detail::sim {
namespace {

bool flush_concerns(const Operation& flush, const RmaAccess& access) {
  return access.ep() != nullptr && access.operation->actor == flush.actor &&
         (flush.dest.target.is_any() || flush.dest.ep == access.ep());
}

// An endpoint also inherits the errors of one that it has replaced.
bool flush_may_report(const Operation& flush, const RmaAccess& access) {
  return flush_concerns(flush, access) ||
         (access.ep() != nullptr && access.operation->actor == flush.actor &&
          access.ep()->disconnects != 0 &&
          access.operation->dest.remote_host() == flush.dest.remote_host());
}

// An endpoint that only the address table had passes its error on to the one that replaces it. A
// flush then reports that error only if it does not name the older one.
bool may_have_passed_on_error(const EndpointRecord& ep, const Operation& flush) {
  return ep.disconnects != 0 && !ep.is_held && !ep.is_to_listener &&
         flush.dest.target.endpoint() == ep.endpoint;
}

// Other errors may come from a call that never reached an endpoint, which a flush cannot know of.
bool flush_must_report(const Operation& flush, const RmaAccess& access) {
  const Status status = access.status();
  // A cancel is no error, and a batch that waits to send its notification may fail after the flush.
  if (access.is_block() && status == Status::outcome_unknown) {
    return access.operation->outcome.cause != Status::cancelled &&
           access.operation->ended_tick < flush.posted_tick;
  }
  return is_refusal(status) || status == Status::invalid_argument ||
         status == Status::outcome_unknown;
}

// Of a put batch that was stopped midway, a flush reports what has stopped it.
bool has_failed_with(const RmaAccess& access, Status status) {
  return status != Status::cancelled &&
         (status == access.status() ||
          (access.is_block() && status == access.operation->outcome.cause));
}

// It is never sent, and so tells nothing of the target.
bool is_empty_block(const RmaAccess& access) { return access.is_block() && access.length == 0; }

std::uint64_t bits_at(ConstBytes bytes, std::size_t offset, std::size_t width = word_bytes) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + offset, width);
  return bits;
}

std::optional<WordEvent> event_on_word(const RmaAccess& access, const RegionRecord& region,
                                       std::size_t word) {
  if (!access.may_have_executed()) return std::nullopt;
  const bool is_signal = access.signal_region != nullptr;
  if ((is_signal ? access.signal_region : access.region) != &region) return std::nullopt;
  WordEvent event{.certain = access.done()};
  if (access.kind == AccessKind::local_read) {
    event.seen = bits_at(access.seen, word * word_bytes);
    return event;
  }
  const std::uint64_t offset = is_signal ? access.signal_offset : access.offset;
  if ((!is_signal && access.kind != AccessKind::atomic) || offset / word_bytes != word) {
    return std::nullopt;
  }
  event.atomic = access.atomic;
  event.high_half = offset % word_bytes != 0;
  if (access.reads && access.done()) event.seen = bits_at(access.seen, 0, access.length);
  return event;
}

}  // namespace

void MemoryModel::local_read(RegionRecord& region) {
  ++region.local_reads;
  for (RmaAccess& put : accesses_) {
    if (put.signal_region != &region || put.done() || !put.is_valid()) continue;
    if (bits_at(region.memory, put.signal_offset) != 0)
      confirm(put, run_.tick(), "gave its signal");
  }
  const std::uint64_t tick = run_.tick();
  add({.region = &region,
       .length = region.size_bytes,
       .reads = true,
       .seen = Bytes(region.memory.begin(), region.memory.end()),
       .posted_tick = tick,
       .done_tick = tick});
}

void MemoryModel::confirm(RmaAccess& access, std::uint64_t tick, std::string_view how) {
  if (is_empty_block(access)) return;
  access.done_tick = std::min({access.done_tick, tick, access.deregistered_tick()});
  if (access.is_valid() && access.done_tick > access.posted_tick) return;
  run_.fail(fmt::format("{} {}, but had to be refused", access.operation->name(), how));
}

void MemoryModel::confirm_by_closes() {
  const std::uint64_t tick = run_.tick();
  for (RmaAccess& access : accesses_) {
    if (access.ep() != nullptr && access.ep()->closed_in_order() && access.status() == Status::ok &&
        access.is_valid() && !may_be_refused(access, Status::invalid_key, tick)) {
      confirm(access, tick, "was sent before a graceful close");
    }
  }
}

// A reply proves that its access took effect, and so did each valid access fenced before it.
void MemoryModel::confirm_by_reply(RmaAccess& replied) {
  if (is_empty_block(replied)) return;
  const std::uint64_t tick = replied.operation->ended_tick;
  confirm(replied, tick, "succeeded");
  for (RmaAccess& earlier : accesses_) {
    if (earlier.status() == Status::ok && earlier.is_valid() && fenced(earlier, replied) &&
        !may_be_refused(earlier, Status::invalid_key, tick)) {
      confirm(earlier, tick, "was fenced before one that succeeded");
    }
  }
}

bool MemoryModel::may_be_refused(const RmaAccess& access, Status status, std::uint64_t by) const {
  if (std::ranges::count(access.errors, status) != 0) return true;
  if (status != Status::invalid_key) return false;
  const EndpointRecord* ep = access.operation->dest.ep;
  const auto is_foreign = [&](const RegionRecord* region) {
    if (region == nullptr || ep == nullptr) return false;
    if (ep->remote_actor != nullptr) return ep->remote_actor != region->owner;
    return ep->remote_host != region->owner->host() ||
           !run_.actor_on(ep->remote_host).first_on_host;
  };
  return access.deregistered_tick() < by || is_foreign(access.region) ||
         is_foreign(access.signal_region);
}

// An error is reported once, by whichever flush ends first.
bool MemoryModel::was_reported_elsewhere(const RmaAccess& access, const Operation& flush) const {
  return std::ranges::any_of(flushes_, [&](const Operation* other) {
    const Status status = other->outcome.status;
    return status != Status::ok && status != Status::cancelled &&
           flush_may_report(*other, access) && other->ended_tick > access.posted_tick &&
           other->posted_tick < flush.ended_tick;
  });
}

void MemoryModel::check_flush(Operation& flush) {
  const Status status = flush.outcome.status;
  for (RmaAccess& access : accesses_) {
    if (!flush_may_report(flush, access) || access.posted_tick > flush.ended_tick) continue;
    if (status != Status::ok) {
      flush.is_error_expected |=
          has_failed_with(access, status) || may_be_refused(access, status, flush.ended_tick);
    } else if (flush_concerns(flush, access) && access.posted_tick < flush.posted_tick &&
               !was_reported_elsewhere(access, flush) &&
               !may_have_passed_on_error(*access.ep(), flush)) {
      if (access.status() == Status::ok) {
        confirm(access, flush.ended_tick, "was covered by " + flush.name());
      }
      run_.check(access.operation->unreported || !flush_must_report(flush, access),
                 *access.operation, "failed, and the next flush did not tell");
    }
  }
}

bool MemoryModel::fenced(const RmaAccess& earlier, const RmaAccess& later) const {
  const EndpointRecord* ep = earlier.ep();
  if (ep == nullptr || ep != later.ep()) return false;
  return std::ranges::any_of(fences_, [&](const Fence& fence) {
    return fence.actor == ep->owner && (fence.ep == nullptr || fence.ep == ep) &&
           earlier.posted_tick < fence.tick && fence.tick < later.posted_tick;
  });
}

// Each byte that was read must come from a put that is not ordered after the read, and that no
// other put has certainly overwritten before the read.
void MemoryModel::check_bytes(const RmaAccess& reader) {
  std::vector<const RmaAccess*> puts;
  for (const RmaAccess& put : accesses_) {
    if (put.kind == AccessKind::put && put.region == reader.region && put.may_have_executed() &&
        !precedes(reader, put)) {
      puts.push_back(&put);
    }
  }
  std::vector<char> explained(reader.region->size_bytes);
  std::vector<char> overwritten;
  const auto explain = [&](const RmaAccess* source, std::size_t from, std::size_t to) {
    overwritten.assign(explained.size(), 0);
    for (const RmaAccess* put : puts) {
      if (put->done() && precedes(*put, reader) && (source == nullptr || precedes(*source, *put))) {
        std::fill_n(overwritten.data() + put->offset, put->length, 1);
      }
    }
    const std::size_t start = source == nullptr ? 0 : source->offset_in_batch.value_or(0);
    to = std::min(to, reader.offset + reader.length);
    for (std::size_t at = std::max(from, reader.offset); at < to; ++at) {
      const std::byte written =
          source == nullptr ? std::byte{} : content(source->operation->number, start + at - from);
      if (overwritten[at] == 0 && reader.seen[at - reader.offset] == written) explained[at] = 1;
    }
  };
  explain(nullptr, data_offset, explained.size());
  for (const RmaAccess* put : puts) explain(put, put->offset, put->offset + put->length);

  const char* end = explained.data() + reader.offset + reader.length;
  const char* start = explained.data() + std::max(reader.offset, data_offset);
  if (const char* wrong = std::find(start, end, 0); wrong != end) {
    run_.fail(fmt::format("{} saw byte {} of a region of {} as no order of the puts leaves it",
                          reader.operation == nullptr ? "the owner" : reader.operation->name(),
                          wrong - explained.data(), reader.region->owner->name()));
  }
}

void MemoryModel::check_word(const RegionRecord& region, std::size_t word) {
  std::vector<const RmaAccess*> sources;
  std::vector<WordEvent> events;
  for (const RmaAccess& access : accesses_) {
    std::optional<WordEvent> event = event_on_word(access, region, word);
    if (!event) continue;
    // The accesses are in posting order, so only an earlier one can precede this one.
    for (std::size_t index = 0; index < sources.size(); ++index) {
      if (precedes(*sources[index], access)) event->follows |= std::uint64_t{1} << index;
    }
    sources.push_back(&access);
    events.push_back(*event);
  }
  if (has_an_order(events)) return;
  run_.fail(fmt::format("no order of the atomics on word {} of a region of {} gives what was seen",
                        word, region.owner->name()));
}

void MemoryModel::verify(const std::deque<RegionRecord>& regions) {
  for (RmaAccess& access : accesses_) {
    Operation* operation = access.operation;
    if (operation == nullptr) continue;
    operation->is_error_expected |= may_be_refused(access, access.status(), operation->ended_tick);
    run_.check(!access.done() || access.may_have_executed(), *operation,
               "failed, and gave its signal or notification");
    if ((access.reads || access.is_block()) && access.status() == Status::ok)
      confirm_by_reply(access);
  }
  for (Operation* flush : flushes_) check_flush(*flush);

  for (const RmaAccess& access : accesses_) {
    const bool saw_bytes = access.reads && access.kind != AccessKind::atomic;
    if (saw_bytes && access.done() && access.is_valid()) check_bytes(access);
  }
  for (const RegionRecord& region : regions) {
    for (std::size_t word = 0; word < atomic_words + signal_words; ++word) check_word(region, word);
  }
  accesses_.clear();
  flushes_.clear();
  fences_.clear();
}

}  // namespace keel::detail::sim
