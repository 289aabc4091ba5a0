// Intrusive lists: inserting allocates nothing, and a member unlinks itself when it is destroyed.
#pragma once

#include <boost/intrusive/list.hpp>
#include <type_traits>

namespace keel::detail {

/// Derive from it once for each list, named by `Tag`, that an object can be in at the same time.
template <class Tag>
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, class Tag = T>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

template <class Tag>
[[nodiscard]] bool is_listed(const ListHook<Tag>& member) noexcept {
  return member.is_linked();
}

/// Takes `member` out of its list, if it is in one.
template <class Tag>
void unlist(ListHook<Tag>& member) noexcept {
  if (member.is_linked()) member.unlink();
}

/// Like `list.empty()`, but with one comparison where that makes two.
template <class AnyList>
[[nodiscard]] bool is_empty(const AnyList& list) noexcept {
  return list.begin() == list.end();
}

/// Moves `member` to the end of `list`, out of whichever list it was in.
template <class T>
void move_to(List<std::type_identity_t<T>>& list, T& member) noexcept {
  unlist<T>(member);
  list.push_back(member);
}

}  // namespace keel::detail
