// The slow path to an unexpected message.
#include "tag/unexpected_queue.hpp"

#include "base/error.hpp"

namespace keel::detail {

UnexpectedEntry* UnexpectedQueue::search(const MatchKey& key) noexcept {
  constexpr std::size_t longest_scan = 8;
  for (std::size_t index = 0; index < index_count_; ++index) {
    if (patterns_[index].has_pattern_of(key)) return hashed_.oldest(key);
  }
  std::size_t scanned = 0;
  for (UnexpectedEntry& entry : all_) {
    if (entry.is_accepted_by(key)) return &entry;
    if (++scanned == longest_scan) break;
  }
  if (scanned < longest_scan) return nullptr;

  if (tree_.empty()) {
    if (try_indexing(key)) return hashed_.oldest(key);
    for (UnexpectedEntry& entry : all_) add_to_tree(entry);
  }
  return tree_.find(TernaryBits::of_receive(key), nullptr);
}

bool UnexpectedQueue::try_indexing(const MatchKey& pattern) noexcept {
  if (index_count_ == most_indexes) return false;
  const std::size_t index = index_count_++;
  patterns_[index] = pattern;
  const bool is_whole = try_allocating([&] {
    for_each_prepared(
        all_, [&](const UnexpectedEntry& entry) { hashed_.prefetch(key_of(entry, index)); },
        [&](UnexpectedEntry& entry) { hashed_.push(key_of(entry, index), entry, index); });
  });
  if (!is_whole) drop_hash_indexes();
  return is_whole;
}

// An index that lacks a message would give wrong answers, and all indexes share one table.
void UnexpectedQueue::drop_hash_indexes() noexcept {
  index_count_ = 0;
  hashed_.clear();
}

void UnexpectedQueue::add_to_tree(UnexpectedEntry& entry) noexcept {
  entry.sequence = next_sequence_++;
  tree_.push(entry);
}

void UnexpectedQueue::add_to_indexes(UnexpectedEntry& entry) noexcept {
  if (!tree_.empty()) add_to_tree(entry);
  const bool is_added = try_allocating([&] {
    for (std::size_t index = 0; index < index_count_; ++index) {
      hashed_.push(key_of(entry, index), entry, index);
    }
  });
  if (!is_added) drop_hash_indexes();
}

void UnexpectedQueue::remove_from_indexes(UnexpectedEntry& entry) noexcept {
  if (index_count_ > 1) {
    for (std::size_t index = 0; index < index_count_; ++index)
      hashed_.prefetch(key_of(entry, index));
  }
  for (std::size_t index = 0; index < index_count_; ++index) {
    hashed_.remove(key_of(entry, index), entry, index);
  }
  if (!tree_.empty()) tree_.remove(entry);
  if (all_.empty()) index_count_ = 0;
}

}  // namespace keel::detail
