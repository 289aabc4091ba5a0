// A hash table from a key to the queue of nodes that have it, oldest first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "keel/operations.hpp"

namespace keel::detail {

/// What a receive accepts, in a form in which equal meanings are equal values.
struct MatchKey {
  Tag tag;  // no bits outside `mask`
  Tag mask;
  Endpoint source;  // none for any

  /// The key that accepts this message in the way that `pattern` accepts others.
  [[nodiscard]] static MatchKey like(const MatchKey& pattern, Tag tag, Endpoint source) noexcept {
    return {tag & pattern.mask, pattern.mask, pattern.is_directed() ? source : Endpoint::none};
  }
  [[nodiscard]] bool is_directed() const noexcept { return source != Endpoint::none; }
  [[nodiscard]] bool accepts(Tag message_tag, Endpoint message_source) const noexcept {
    return (message_tag & mask) == tag && (!is_directed() || source == message_source);
  }
  [[nodiscard]] bool has_pattern_of(const MatchKey& other) const noexcept {
    return mask == other.mask && is_directed() == other.is_directed();
  }
  bool operator==(const MatchKey&) const = default;
};

/// A node's place in a circular queue. It has a value only while the node is in one.
template <class Node>
struct QueueLink {
  Node* next;
  Node* previous;
};

/// A node has an array `links`, and can be in one queue for each element, named by `link`.
template <class Node>
class KeyedQueues {
 public:
  /// `salt` keeps a peer from choosing tags that collide.
  explicit KeyedQueues(std::uint64_t salt) noexcept : salt_(salt) {}

  [[nodiscard]] Node* oldest(const MatchKey& key) const noexcept {
    return used_ == 0 ? nullptr : slots_[position_of(key)].oldest;
  }

  void push(const MatchKey& key, Node& node, std::size_t link = 0) {
    if (2 * used_ >= slots_.size()) grow();
    Slot& slot = slots_[position_of(key)];
    if (slot.oldest == nullptr) {
      slot = {key, &node};
      node.links[link] = {&node, &node};
      ++used_;
      return;
    }
    Node* newest = std::exchange(slot.oldest->links[link].previous, &node);
    node.links[link] = {slot.oldest, newest};
    newest->links[link].next = &node;
  }

  void remove(const MatchKey& key, Node& node, std::size_t link = 0) noexcept {
    const std::size_t position = position_of(key);
    const auto [next, previous] = node.links[link];
    if (next == &node) return vacate(position);
    next->links[link].previous = previous;
    previous->links[link].next = next;
    if (slots_[position].oldest == &node) slots_[position].oldest = next;
  }

 private:
  struct Slot {
    MatchKey key{};
    Node* oldest = nullptr;
  };

  [[nodiscard]] std::size_t wrap(std::size_t position) const noexcept {
    return position & (slots_.size() - 1);
  }

  [[nodiscard]] std::size_t home_of(const MatchKey& key) const noexcept {
    std::uint64_t hash = salt_;
    for (const std::uint64_t word : {key.tag, static_cast<std::uint64_t>(key.source), key.mask}) {
      hash = (hash ^ word) * 0x9e3779b97f4a7c15;
      hash ^= hash >> 32;
    }
    return wrap(hash);
  }

  // Where `key` is, or else the free slot where it would go.
  [[nodiscard]] std::size_t position_of(const MatchKey& key) const noexcept {
    std::size_t position = home_of(key);
    while (slots_[position].oldest != nullptr && slots_[position].key != key) {
      position = wrap(position + 1);
    }
    return position;
  }

  // Later slots move back into the hole, so that no search stops short of its key.
  void vacate(std::size_t hole) noexcept {
    for (std::size_t next = wrap(hole + 1); slots_[next].oldest != nullptr; next = wrap(next + 1)) {
      if (wrap(next - home_of(slots_[next].key)) < wrap(next - hole)) continue;
      slots_[hole] = slots_[next];
      hole = next;
    }
    slots_[hole].oldest = nullptr;
    --used_;
  }

  void grow() {
    const std::size_t size = std::max<std::size_t>(2 * slots_.size(), 16);
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
      if (slot.oldest != nullptr) slots_[position_of(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_;  // a power of two, at most half full
  std::size_t used_ = 0;
  std::uint64_t salt_;
};

}  // namespace keel::detail
