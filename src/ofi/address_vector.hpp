// The address vector. Maps and tables alike number their names densely, lowest free number first.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ofi/domain.hpp"
#include "ofi/name.hpp"

namespace keel::ofi {

class AddressVector : public Object<fid_av> {
 public:
  static int open(Domain& parent, fi_av_attr* attributes, fid_av** result, void* context);
  AddressVector(Domain& parent, void* context);

  int insert(const void* names, std::size_t count, fi_addr_t* addresses, std::uint64_t flags,
             void* context);
  int insert_service(const char* node, const char* service, fi_addr_t* address, std::uint64_t flags,
                     void* context);
  int remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
  int look_up(fi_addr_t address, void* name, std::size_t* size_bytes) const;

  /// Null unless `address` is in use.
  [[nodiscard]] const Name* find(fi_addr_t address) const noexcept {
    return address < names_.size() && names_[address] ? &*names_[address] : nullptr;
  }
  /// From now on `endpoint` has every entry of this vector.
  void attach(Endpoint& endpoint);
  void detach(Endpoint& endpoint) { std::erase(followers_, &endpoint); }

  const Use<Domain> domain;

 private:
  fi_addr_t add(const Name& name);

  std::vector<std::optional<Name>> names_;
  std::set<fi_addr_t> free_;
  std::vector<Endpoint*> followers_;
};

}  // namespace keel::ofi
