// The long way to an unexpected message.
#include "tag/unexpected_queue.hpp"

namespace keel::detail {

UnexpectedEntry* UnexpectedQueue::search(const MatchKey& key) {
  constexpr std::size_t longest_scan = 8;
  for (std::size_t index = 0; index < index_count_; ++index) {
    if (patterns_[index].has_pattern_of(key)) return hashed_.oldest(key);
  }
  std::size_t scanned = 0;
  bool worth_an_index = false;
  for (UnexpectedEntry& entry : all_) {
    if (key.accepts(entry.tag, entry.source)) return &entry;
    worth_an_index = ++scanned == longest_scan && index_count_ < most_indexes;
    if (worth_an_index) break;
  }
  if (!worth_an_index) return nullptr;

  const std::size_t index = index_count_++;
  patterns_[index] = key;
  for_each_prepared(
      all_, [&](const UnexpectedEntry& entry) { hashed_.prefetch(key_of(entry, index)); },
      [&](UnexpectedEntry& entry) { hashed_.push(key_of(entry, index), entry, index); });
  return hashed_.oldest(key);
}

void UnexpectedQueue::add_to_indexes(UnexpectedEntry& entry) {
  for (std::size_t index = 0; index < index_count_; ++index) {
    hashed_.push(key_of(entry, index), entry, index);
  }
}

void UnexpectedQueue::remove_from_indexes(UnexpectedEntry& entry) noexcept {
  if (index_count_ > 1) {
    for (std::size_t index = 0; index < index_count_; ++index)
      hashed_.prefetch(key_of(entry, index));
  }
  for (std::size_t index = 0; index < index_count_; ++index) {
    hashed_.remove(key_of(entry, index), entry, index);
  }
  if (all_.empty()) index_count_ = 0;
}

}  // namespace keel::detail
