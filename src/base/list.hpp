// Intrusive lists: inserting allocates nothing, and a member unlinks itself when it is destroyed.
#pragma once

#include <boost/intrusive/list.hpp>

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

}  // namespace keel::detail
