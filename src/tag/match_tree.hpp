// A decision tree that finds the oldest match among entries, whatever the masks are.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tag/circular_queue.hpp"
#include "tag/match_key.hpp"

namespace keel::detail {

/// A tag, an endpoint and a worker key as one string of bits, each of which is 0, 1 or a wildcard.
/// A receive accepts a message unless the two conflict: one has a 0 where the other has a 1.
struct TernaryBits {
  static constexpr std::size_t words = 3;
  std::array<std::uint64_t, words> zeros;
  std::array<std::uint64_t, words> ones;

  [[nodiscard]] static TernaryBits of_receive(const MatchKey& key) noexcept;
  [[nodiscard]] static TernaryBits of_message(Tag tag, Endpoint endpoint,
                                              WorkerKey worker) noexcept;
};

/// The entries are receives and the queries are messages, or the other way round. An entry has
/// `bits()`, a `sequence` that grows with each push, and `links`, whose last element the tree uses.
///
/// A leaf is a queue of any length, oldest first. A search that has to go far in a long leaf splits
/// it three ways, on the bit that best tells its entries from the recent queries. A short leaf gets
/// a copy of its tags instead, which spares a cache miss for each entry. Without memory for either,
/// the search scans the queue, so no call can fail.
template <class Entry>
class MatchTree {
 public:
  void push(Entry& entry) noexcept;
  void remove(Entry& entry) noexcept;
  /// The oldest entry that does not conflict with `query`, or `rival` if that is older or there is
  /// none. `rival` may be null.
  [[nodiscard]] Entry* find(const TernaryBits& query, Entry* rival) noexcept;

  [[nodiscard]] bool empty() const noexcept { return root_.count == 0; }
  /// The nodes and entries that all calls have visited. A few copied tags count as one.
  [[nodiscard]] std::uint64_t steps() const noexcept { return steps_; }

 private:
  static constexpr std::uint64_t all = ~std::uint64_t{0};

  struct TagCopy {
    std::uint64_t zeros;
    std::uint64_t ones;
    Entry* entry;
  };

  struct Node {
    TernaryBits common{{all, all, all}, {all, all, all}};  // every entry below has these bits
    std::uint64_t oldest_sequence = all;
    std::size_t count = 0;
    Entry* queue = nullptr;                         // of a leaf
    std::vector<TagCopy> tags;                      // of the whole queue, in order, or empty
    std::unique_ptr<std::array<Node, 3>> children;  // for 0, 1 and a wildcard; null in a leaf
    std::size_t bit = 0;                            // which chooses the child
  };

  static void add(Node& node, Entry& entry, const TernaryBits& bits) noexcept;
  void remove_below(Node& node, Entry& entry, const TernaryBits& bits) noexcept;
  void search(Node& node, const TernaryBits& query, Entry*& best) noexcept;
  bool scan(const Node& leaf, const TernaryBits& query, Entry*& best, std::size_t limit) noexcept;
  bool scan_tags(const Node& leaf, const TernaryBits& query, Entry*& best) noexcept;
  bool search_leaf(Node& leaf, const TernaryBits& query, Entry*& best) noexcept;
  void copy_tags(Node& leaf) noexcept;
  [[nodiscard]] std::size_t best_bit(const Node& leaf, const TernaryBits& query) const noexcept;
  bool split(Node& leaf, std::size_t bit) noexcept;
  void flatten(Node& node) noexcept;

  Node root_;
  std::array<TernaryBits, 16> recent_queries_{};
  std::size_t query_count_ = 0;
  std::uint64_t steps_ = 0;
  std::uint64_t excess_steps_ = 0;  // of slow searches, since the tree was last one leaf
};

}  // namespace keel::detail
