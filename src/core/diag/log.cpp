// Names a worker in logs and error texts.
#include "core/diag/log.hpp"

namespace keel::detail {

std::string worker_name(const Token& incarnation) {
  std::uint32_t prefix = 0;
  (void)Reader(incarnation).read(prefix);
  return fmt::format("worker {:08x}", prefix);
}

}  // namespace keel::detail
