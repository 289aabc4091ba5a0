// Each tail starts at the last field that libfabric 1.17 has.
#include "ofi/newer_abi.hpp"

#include <dlfcn.h>

#include <cstddef>
#include <cstring>

namespace keel::ofi {
namespace {

struct DomainTail {
  std::uint32_t tclass;
  std::size_t max_ep_auth_key;
  std::uint32_t max_group_id;
  std::uint64_t max_cntr_value;
  std::uint64_t max_err_cntr_value;
};

struct ErrorTail {
  std::size_t err_data_size;
  fi_addr_t src_addr;
};

void store(void* object, std::size_t offset, std::uint64_t value) {
  std::memcpy(static_cast<std::byte*>(object) + offset, &value, sizeof value);
}

// `dlsym` gives the newest version of a symbol, and the linker has chosen that of the headers here.
void* found_dupinfo() { return dlsym(RTLD_DEFAULT, "fi_dupinfo"); }

}  // namespace

decltype(&fi_dupinfo) newest_dupinfo() noexcept {
  void* const found = found_dupinfo();
  return found != nullptr ? reinterpret_cast<decltype(&fi_dupinfo)>(found) : fi_dupinfo;
}

void set_counter_maxima(fi_domain_attr& attributes, std::uint64_t value) noexcept {
  if (fi_version() < FI_VERSION(2, 5) || found_dupinfo() == nullptr) return;
  constexpr std::size_t tail = offsetof(fi_domain_attr, tclass);
  store(&attributes, tail + offsetof(DomainTail, max_cntr_value), value);
  store(&attributes, tail + offsetof(DomainTail, max_err_cntr_value), value);
}

void set_error_source(fi_cq_err_entry& entry, std::uint32_t api_version,
                      fi_addr_t source) noexcept {
  if (api_version < FI_VERSION(1, 20)) return;
  store(&entry, offsetof(fi_cq_err_entry, err_data_size) + offsetof(ErrorTail, src_addr), source);
}

}  // namespace keel::ofi
