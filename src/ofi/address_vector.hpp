// The address vector (AV). `FI_AV_MAP` and `FI_AV_TABLE` both hand out the lowest free index.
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

  // These two take the lock only once a name is resolved, which may be slow.
  int insert(const void* names, std::size_t count, fi_addr_t* addresses, std::uint64_t flags,
             void* context);
  int insert_service(const char* node, const char* service, fi_addr_t* address, std::uint64_t flags,
                     void* context);
  int remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
  int look_up(fi_addr_t address, void* name, std::size_t* size_bytes) const;

  /// Gives `endpoint` every entry of this vector, and all later changes.
  void attach(Endpoint& endpoint);
  void detach(Endpoint& endpoint) { std::erase(endpoints_, &endpoint); }

  const Use<Domain> domain;

 private:
  struct AvEntry {
    Name name;
    std::shared_ptr<const Service> service{};  // null for a worker's address
  };

  // These return nothing, and log why, for a name that cannot be sent to.
  [[nodiscard]] static std::optional<AvEntry> entry_of(const Name& name);
  [[nodiscard]] static std::optional<AvEntry> entry_of(std::optional<Service> service);

  /// Null unless `address` is in use.
  [[nodiscard]] const AvEntry* find(fi_addr_t address) const noexcept {
    return address < entries_.size() && entries_[address] ? &*entries_[address] : nullptr;
  }
  /// Returns 1 if the entry was added, else 0. Sets `*address` and `*error`, unless they are null.
  int add(const std::optional<AvEntry>& entry, fi_addr_t* address, int* error);

  std::vector<std::optional<AvEntry>> entries_;
  std::set<fi_addr_t> free_;
  std::vector<Endpoint*> endpoints_;
};

}  // namespace keel::ofi
