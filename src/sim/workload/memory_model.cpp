// Works out by when each access has taken effect, and holds all that was read against that.
#include "sim/workload/memory_model.hpp"

#include <algorithm>
#include <cstring>

#include "sim/workload/word_history.hpp"

namespace keel::detail::sim {
namespace {

bool flush_concerns(const Operation& flush, const Touch& touch) {
  const Operation* access = touch.operation;
  return access != nullptr && access->actor == flush.actor && access->addressee.tie != nullptr &&
         (flush.addressee.target.is_any() || flush.addressee.tie == access->addressee.tie);
}

// An endpoint also inherits the errors of one that it has replaced.
bool flush_may_report(const Operation& flush, const Touch& touch) {
  const Operation* access = touch.operation;
  return flush_concerns(flush, touch) ||
         (access != nullptr && access->actor == flush.actor && access->addressee.tie != nullptr &&
          access->addressee.tie->disconnects != 0 &&
          access->addressee.far_host() == flush.addressee.far_host());
}

// Any other error may come from a call that never reached an endpoint.
bool flush_must_report(Status status) {
  return status == Status::invalid_key || status == Status::out_of_bounds ||
         status == Status::access_denied || status == Status::invalid_argument ||
         status == Status::outcome_unknown;
}

std::uint64_t bits_at(ConstBytes bytes, std::size_t offset, std::size_t width = Area::word_bytes) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + offset, width);
  return bits;
}

std::optional<WordEvent> event_on_word(const Touch& touch, const Area& area, std::size_t word) {
  if (!touch.may_have_acted()) return std::nullopt;
  const bool is_signal = touch.signal_area != nullptr;
  if ((is_signal ? touch.signal_area : touch.area) != &area) return std::nullopt;
  WordEvent event{.certain = touch.done()};
  if (touch.kind == Touch::Kind::look) {
    event.seen = bits_at(touch.seen, word * Area::word_bytes);
    return event;
  }
  const std::uint64_t offset = is_signal ? touch.signal_offset : touch.offset;
  if ((!is_signal && touch.kind != Touch::Kind::atomic) || offset / Area::word_bytes != word) {
    return std::nullopt;
  }
  event.atomic = touch.atomic;
  event.high_half = offset % Area::word_bytes != 0;
  if (touch.reads && touch.done()) event.seen = bits_at(touch.seen, 0, touch.length);
  return event;
}

}  // namespace

void MemoryModel::look(Area& area) {
  ++area.looks;
  for (Touch& put : touches_) {
    if (put.signal_area != &area || put.done() || !put.flaws.empty()) continue;
    if (bits_at(area.memory, put.signal_offset) != 0) confirm(put, run_.turn(), "gave its signal");
  }
  const std::uint64_t turn = run_.turn();
  add({.area = &area,
       .length = area.size_bytes,
       .reads = true,
       .seen = Bytes(area.memory.begin(), area.memory.end()),
       .posted_turn = turn,
       .done_turn = turn});
}

void MemoryModel::confirm(Touch& touch, std::uint64_t turn, std::string_view how) {
  touch.done_turn = std::min({touch.done_turn, turn, touch.last_turn()});
  if (touch.flaws.empty() && touch.done_turn > touch.posted_turn) return;
  run_.fail(fmt::format("{} {}, but had to be refused", touch.operation->name(), how));
}

void MemoryModel::credit_closes() {
  const std::uint64_t turn = run_.turn();
  for (Touch& touch : touches_) {
    const Tie* tie = touch.operation == nullptr ? nullptr : touch.operation->addressee.tie;
    if (tie != nullptr && tie->closed_in_order && touch.status() == Status::ok &&
        touch.flaws.empty() && !may_be_refused(touch, Status::invalid_key, turn)) {
      confirm(touch, turn, "was sent before a graceful close");
    }
  }
}

// It has taken effect, and so has all that was fenced before it and had no reason not to.
void MemoryModel::credit_answer(Touch& answered) {
  const std::uint64_t turn = answered.operation->ended_turn;
  confirm(answered, turn, "succeeded");
  for (Touch& earlier : touches_) {
    if (earlier.status() == Status::ok && earlier.flaws.empty() && fenced(earlier, answered) &&
        !may_be_refused(earlier, Status::invalid_key, turn)) {
      confirm(earlier, turn, "was fenced before one that succeeded");
    }
  }
}

bool MemoryModel::may_be_refused(const Touch& touch, Status status, std::uint64_t by) const {
  if (std::ranges::count(touch.flaws, status) != 0) return true;
  if (status != Status::invalid_key) return false;
  const Tie* tie = touch.operation->addressee.tie;
  const auto is_foreign = [&](const Area* area) {
    if (area == nullptr || tie == nullptr) return false;
    if (tie->far_actor != nullptr) return tie->far_actor != area->owner;
    return tie->far_host != area->owner->host() || !run_.actor_on(tie->far_host).first_on_host;
  };
  return touch.last_turn() < by || is_foreign(touch.area) || is_foreign(touch.signal_area);
}

// An error is reported once, by whichever flush ends first.
bool MemoryModel::was_reported_elsewhere(const Touch& touch, const Operation& flush) const {
  return std::ranges::any_of(flushes_, [&](const Operation* other) {
    const Status status = other->outcome.status;
    return status != Status::ok && status != Status::cancelled && flush_may_report(*other, touch) &&
           other->ended_turn > touch.posted_turn && other->posted_turn < flush.ended_turn;
  });
}

void MemoryModel::judge_flush(Operation& flush) {
  const Status status = flush.outcome.status;
  for (Touch& touch : touches_) {
    if (!flush_may_report(flush, touch) || touch.posted_turn > flush.ended_turn) continue;
    if (status != Status::ok) {
      flush.vouched_for |= (status != Status::cancelled && status == touch.status()) ||
                           may_be_refused(touch, status, flush.ended_turn);
    } else if (flush_concerns(flush, touch) && touch.posted_turn < flush.posted_turn &&
               !was_reported_elsewhere(touch, flush)) {
      if (touch.status() == Status::ok) {
        confirm(touch, flush.ended_turn, "was covered by " + flush.name());
      }
      run_.check(touch.operation->unreported || !flush_must_report(touch.status()),
                 *touch.operation, "failed, and the next flush did not tell");
    }
  }
}

bool MemoryModel::fenced(const Touch& earlier, const Touch& later) const {
  if (earlier.operation == nullptr || later.operation == nullptr) return false;
  const Tie* tie = earlier.operation->addressee.tie;
  if (tie == nullptr || tie != later.operation->addressee.tie) return false;
  return std::ranges::any_of(fences_, [&](const Fence& fence) {
    return fence.actor == tie->owner && (fence.tie == nullptr || fence.tie == tie) &&
           earlier.posted_turn < fence.turn && fence.turn < later.posted_turn;
  });
}

// Each byte must come from a put that did not follow the sight, and that no other has overwritten
// for certain in between.
void MemoryModel::check_bytes(const Touch& sight) {
  std::vector<const Touch*> puts;
  for (const Touch& put : touches_) {
    if (put.kind == Touch::Kind::put && put.area == sight.area && put.may_have_acted() &&
        !precedes(sight, put)) {
      puts.push_back(&put);
    }
  }
  std::vector<char> explained(sight.area->size_bytes);
  std::vector<char> overwritten;
  const auto credit = [&](const Touch* source, std::size_t from, std::size_t to) {
    overwritten.assign(explained.size(), 0);
    for (const Touch* put : puts) {
      if (put->done() && precedes(*put, sight) && (source == nullptr || precedes(*source, *put))) {
        std::fill_n(overwritten.data() + put->offset, put->length, 1);
      }
    }
    to = std::min(to, sight.offset + sight.length);
    for (std::size_t at = std::max(from, sight.offset); at < to; ++at) {
      const std::byte written =
          source == nullptr ? std::byte{} : content(source->operation->number, at - from);
      if (overwritten[at] == 0 && sight.seen[at - sight.offset] == written) explained[at] = 1;
    }
  };
  credit(nullptr, Area::data_offset, explained.size());
  for (const Touch* put : puts) credit(put, put->offset, put->offset + put->length);

  const char* end = explained.data() + sight.offset + sight.length;
  const char* start = explained.data() + std::max(sight.offset, Area::data_offset);
  if (const char* wrong = std::find(start, end, 0); wrong != end) {
    run_.fail(fmt::format("{} saw byte {} of a region of {} as no order of the puts leaves it",
                          sight.operation == nullptr ? "the owner" : sight.operation->name(),
                          wrong - explained.data(), host_name(sight.area->owner->host())));
  }
}

void MemoryModel::check_word(const Area& area, std::size_t word) {
  std::vector<const Touch*> sources;
  std::vector<WordEvent> events;
  for (const Touch& touch : touches_) {
    std::optional<WordEvent> event = event_on_word(touch, area, word);
    if (!event) continue;
    // They are in the order of posting, so only an earlier one can precede.
    for (std::size_t index = 0; index < sources.size(); ++index) {
      if (precedes(*sources[index], touch)) event->follows |= std::uint64_t{1} << index;
    }
    sources.push_back(&touch);
    events.push_back(*event);
  }
  if (has_an_order(events)) return;
  run_.fail(fmt::format("no order of the atomics on word {} of a region of {} gives what was seen",
                        word, host_name(area.owner->host())));
}

void MemoryModel::audit() {
  std::vector<const Area*> areas;
  for (Touch& touch : touches_) {
    for (const Area* area : {touch.area, touch.signal_area}) {
      if (area != nullptr && std::ranges::count(areas, area) == 0) areas.push_back(area);
    }
    Operation* operation = touch.operation;
    if (operation == nullptr) continue;
    operation->vouched_for = may_be_refused(touch, touch.status(), operation->ended_turn);
    run_.check(!touch.done() || touch.may_have_acted(), *operation, "failed, and gave its signal");
    if (touch.reads && touch.status() == Status::ok) credit_answer(touch);
  }
  for (Operation* flush : flushes_) judge_flush(*flush);

  for (const Touch& touch : touches_) {
    const bool saw_bytes = touch.reads && touch.kind != Touch::Kind::atomic;
    if (saw_bytes && touch.done() && touch.flaws.empty()) check_bytes(touch);
  }
  for (const Area* area : areas) {
    for (std::size_t word = 0; word < Area::atomic_words + Area::signal_words; ++word) {
      check_word(*area, word);
    }
  }
  touches_.clear();
  flushes_.clear();
  fences_.clear();
}

}  // namespace keel::detail::sim
