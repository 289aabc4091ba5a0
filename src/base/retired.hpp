// Deferred destruction, for objects that may be on the call stack when their owner releases them.
#pragma once

#include <boost/intrusive/slist.hpp>
#include <memory>
#include <utility>

#include "util/non_movable.hpp"

namespace keel::detail {

/// An object with its own list link, so that retiring it allocates nothing.
class Retirable : public boost::intrusive::slist_base_hook<
                      boost::intrusive::link_mode<boost::intrusive::normal_link>>,
                  NonMovable {
 public:
  virtual ~Retirable() = default;
};

/// Makes any value retirable, such as a handler of the caller's.
template <class T>
struct RetirableValue final : Retirable {
  explicit RetirableValue(T initial) : value(std::move(initial)) {}
  T value;
};

class RetiredList : NonMovable {
 public:
  RetiredList() = default;
  ~RetiredList() { destroy_all(); }

  [[nodiscard]] bool empty() const noexcept { return objects_.empty(); }
  void push(std::unique_ptr<Retirable> object) noexcept {
    if (object) objects_.push_back(*object.release());
  }
  /// Destroys the objects in the order of `push`, including any that their destructors push.
  void destroy_all() noexcept {
    while (!empty()) objects_.pop_front_and_dispose(std::default_delete<Retirable>());
  }

 private:
  boost::intrusive::slist<Retirable, boost::intrusive::cache_last<true>> objects_;
};

}  // namespace keel::detail
