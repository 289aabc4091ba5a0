// Keeps the names, and tells the bound endpoints of every change.
#include "ofi/address_vector.hpp"

#include <span>

#include "ofi/endpoint.hpp"

namespace keel::ofi {
namespace {

const char* print_name(fid_av* /*vector*/, const void* name, char* buffer,
                       std::size_t* size_bytes) noexcept {
  if (name == nullptr || size_bytes == nullptr) return nullptr;
  const std::string text = to_string(read_name(name));
  return copy_text(text, buffer, std::exchange(*size_bytes, text.size() + 1));
}

fi_ops vector_basics = basic_table<AddressVector>();
fi_ops_av vector_calls = {.size = sizeof(fi_ops_av),
                          .insert = locked<&AddressVector::insert>,
                          .insertsvc = locked<&AddressVector::insert_service>,
                          .insertsym = unsupported,
                          .remove = locked<&AddressVector::remove>,
                          .lookup = locked<&AddressVector::look_up>,
                          .straddr = print_name,
                          .av_set = unsupported};

}  // namespace

int AddressVector::open(Domain& parent, fi_av_attr* attributes, fid_av** result, void* context) {
  if (attributes == nullptr) return -FI_EINVAL;
  if (attributes->name != nullptr || (attributes->flags & ~FI_SYMMETRIC) != 0) return -FI_ENOSYS;
  if (attributes->type == FI_AV_UNSPEC) attributes->type = parent.default_vector_type;
  *result = new AddressVector(parent, context);
  return 0;
}

AddressVector::AddressVector(Domain& parent, void* context)
    : Object(FI_CLASS_AV, context, vector_basics), domain(use(parent)) {
  ops = &vector_calls;
}

fi_addr_t AddressVector::add(const Name& name) {
  const fi_addr_t address = free_.empty() ? names_.size() : free_.extract(free_.begin()).value();
  if (address == names_.size()) names_.emplace_back();
  names_[address] = name;
  domain->note_job_size(names_.size());
  for (Endpoint* endpoint : followers_) endpoint->links.add(address, name);
  return address;
}

int AddressVector::insert(const void* names, std::size_t count, fi_addr_t* addresses,
                          std::uint64_t flags, void* context) {
  if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0) return -FI_EBADFLAGS;
  if (names == nullptr && count > 0) return -FI_EINVAL;
  int* const errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
  int inserted = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Name name = read_name(static_cast<const char*>(names) + index * sizeof(Name));
    const bool is_valid = is_destination(name);
    if (!is_valid) warn("fi_av_insert: a name is damaged; pass the bytes of fi_getname whole");
    const fi_addr_t address = is_valid ? add(name) : FI_ADDR_NOTAVAIL;
    if (addresses != nullptr) addresses[index] = address;
    if (errors != nullptr) errors[index] = is_valid ? 0 : FI_EINVAL;
    inserted += is_valid ? 1 : 0;
  }
  return inserted;
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* address,
                                  std::uint64_t flags, void* context) {
  const std::optional<Name> name = name_of_service(node, service);
  return name && node != nullptr ? insert(name->data(), 1, address, flags, context) : -FI_EINVAL;
}

int AddressVector::remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  if (addresses == nullptr && count > 0) return -FI_EINVAL;
  int result = 0;
  for (const fi_addr_t address : std::span(addresses, count)) {
    if (find(address) == nullptr) {
      result = -FI_EINVAL;
      continue;
    }
    free_.insert(address);
    names_[address].reset();
    for (Endpoint* endpoint : followers_) endpoint->remove(address);
  }
  return result;
}

int AddressVector::look_up(fi_addr_t address, void* name, std::size_t* size_bytes) const {
  const Name* found = find(address);
  if (found == nullptr || size_bytes == nullptr) return -FI_EINVAL;
  write_name(*found, name, size_bytes);
  return 0;
}

void AddressVector::attach(Endpoint& endpoint) {
  for (fi_addr_t address = 0; address < names_.size(); ++address) {
    if (const Name* name = find(address)) endpoint.links.add(address, *name);
  }
  followers_.push_back(&endpoint);
}

}  // namespace keel::ofi
