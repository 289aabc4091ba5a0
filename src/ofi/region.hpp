// A memory region. Peers reach it through any endpoint of its domain.
#pragma once

#include "ofi/operation.hpp"

namespace keel::ofi {

class Region : public Object<fid_mr> {
 public:
  /// A peer's transfer that is reading or writing the region now. It unlinks itself when destroyed.
  struct Transfer : ListHook {
    Endpoint* endpoint = nullptr;
    Connection connection = Connection::none;
  };

  static fi_ops_mr registration_calls;

  Region(Domain& parent, const fi_mr_attr& attributes, std::uint64_t own_key);
  /// When it returns, no peer touches the memory any more.
  void shut_down();
  int bind(struct fid* other, std::uint64_t flags);

  /// Sets `bytes` to the memory of `extent`, if that is in bounds and the region has `rights`.
  Status locate(const Extent& extent, std::uint64_t rights, MutableBytes& bytes) const noexcept;
  /// `access` is `FI_REMOTE_READ` or `FI_REMOTE_WRITE`.
  void count(std::uint64_t access) const noexcept;

  /// The address by which peers name the first byte.
  [[nodiscard]] std::uint64_t origin() const noexcept {
    return domain->has_virtual_addresses ? start_ : 0;
  }
  [[nodiscard]] bool is_counted() const noexcept { return counter_ != nullptr; }
  /// Keel's key, for direct accesses. The first call registers the memory with Keel.
  Result<std::vector<std::byte>> pack_key();
  /// Ends direct access by the keys that peers have. They go back to requests.
  void revoke_key() noexcept;

  const Use<Domain> domain;
  List<Transfer> transfers;

 private:
  std::uintptr_t start_;
  std::size_t size_bytes_;
  std::uint64_t rights_;
  Use<Counter> counter_;
  std::uint64_t counted_ = 0;
  keel::Region registered_ = keel::Region::none;
};

}  // namespace keel::ofi
