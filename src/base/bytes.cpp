// `append` is not inline, because GCC 12 would then report overflows that cannot happen.
#include "base/bytes.hpp"

namespace keel::detail {

void append(Bytes& to, ConstBytes bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

}  // namespace keel::detail
