// Stores the names, and tells the bound endpoints of every insert and remove.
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

constexpr std::uint64_t insert_flags = FI_MORE | FI_SYNC_ERR;

int* errors_of(std::uint64_t flags, void* context) {
  return (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
}

fi_ops vector_basics = basic_table<AddressVector>();
fi_ops_av vector_calls = {.size = sizeof(fi_ops_av),
                          .insert = unlocked<&AddressVector::insert>,
                          .insertsvc = unlocked<&AddressVector::insert_service>,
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

std::optional<AddressVector::AvEntry> AddressVector::entry_of(const Name& name) {
  const std::string host_port = host_port_of(name);
  if (!host_port.empty()) return entry_of(resolve_service(host_port));
  if (check_address(name) == Status::ok) return AvEntry{name};
  warn("fi_av_insert: a name is damaged; pass the bytes of fi_getname whole");
  return std::nullopt;
}

std::optional<AddressVector::AvEntry> AddressVector::entry_of(std::optional<Service> service) {
  if (!service) return std::nullopt;
  const std::optional<Name> name = name_of(*service);
  if (name && service->has_port()) return AvEntry{*name, std::make_shared<Service>(*service)};
  warn("'" + service->host_port + "' cannot go into an address vector: it needs a port");
  return std::nullopt;
}

int AddressVector::add(const std::optional<AvEntry>& entry, fi_addr_t* address, int* error) {
  if (error != nullptr) *error = entry ? 0 : FI_EINVAL;
  if (address != nullptr) *address = FI_ADDR_NOTAVAIL;
  if (!entry) return 0;
  const std::lock_guard lock(*domain);
  const fi_addr_t added = free_.empty() ? entries_.size() : *free_.begin();
  const bool has_memory = try_allocating([&] {
    for (Endpoint* endpoint : endpoints_) endpoint->links.add(added, entry->name, entry->service);
    if (added == entries_.size()) entries_.emplace_back();
  });
  if (!has_memory) {
    if (error != nullptr) *error = FI_ENOMEM;
    for (Endpoint* endpoint : endpoints_) endpoint->links.remove(added);
    return 0;
  }
  free_.erase(added);
  entries_[added] = entry;
  domain->note_job_size(entries_.size());
  if (address != nullptr) *address = added;
  return 1;
}

int AddressVector::insert(const void* names, std::size_t count, fi_addr_t* addresses,
                          std::uint64_t flags, void* context) {
  if ((flags & ~insert_flags) != 0) return -FI_EBADFLAGS;
  if (names == nullptr && count > 0) return -FI_EINVAL;
  int* const errors = errors_of(flags, context);
  int inserted = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Name name = read_name(static_cast<const char*>(names) + index * sizeof(Name));
    inserted += add(entry_of(name), addresses == nullptr ? nullptr : &addresses[index],
                    errors == nullptr ? nullptr : &errors[index]);
  }
  return inserted;
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* address,
                                  std::uint64_t flags, void* context) {
  if ((flags & ~insert_flags) != 0) return -FI_EBADFLAGS;
  if (node == nullptr) return -FI_EINVAL;
  return add(entry_of(resolve_service(node, service)), address, errors_of(flags, context));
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
    entries_[address].reset();
    for (Endpoint* endpoint : endpoints_) endpoint->links.remove(address);
  }
  return result;
}

int AddressVector::look_up(fi_addr_t address, void* name, std::size_t* size_bytes) const {
  const AvEntry* found = find(address);
  if (found == nullptr || size_bytes == nullptr) return -FI_EINVAL;
  write_name(found->name, name, size_bytes);
  return 0;
}

void AddressVector::attach(Endpoint& endpoint) {
  for (fi_addr_t address = 0; address < entries_.size(); ++address) {
    if (const AvEntry* entry = find(address))
      endpoint.links.add(address, entry->name, entry->service);
  }
  endpoints_.push_back(&endpoint);
}

}  // namespace keel::ofi
