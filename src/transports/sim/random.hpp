// The simulator's random numbers. The C++ standard fixes the output of engines but not of
// distributions. Those are written here, so that a seed gives the same run with every library.
#pragma once

#include <cstdint>
#include <iterator>
#include <random>

#include "keel/operations.hpp"

namespace keel::detail::sim {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t next() { return engine_(); }
  /// Zero if `bound` is.
  std::uint64_t below(std::uint64_t bound) { return bound == 0 ? 0 : next() % bound; }
  /// Both ends are included.
  std::uint64_t between(std::uint64_t least, std::uint64_t most) {
    return least + below(most - least + 1);
  }
  Duration between(Duration least, Duration most) {
    return least + Duration(below(static_cast<std::uint64_t>((most - least).count()) + 1));
  }
  bool chance(double probability) {
    return probability > 0 && static_cast<double>(next() >> 11) * 0x1p-53 < probability;
  }

  /// `choices` is not empty.
  template <class Range>
  auto& pick(Range& choices) {
    return *std::next(std::begin(choices), below(std::size(choices)));
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace keel::detail::sim
