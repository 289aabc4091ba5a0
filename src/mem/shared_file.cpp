// Makes shared files, and opens those of other processes.
#include "mem/shared_file.hpp"

#include <fcntl.h>

#include <utility>

namespace keel::detail {

Result<SharedFile> SharedFile::create(std::size_t size_bytes, Pages pages,
                                      std::size_t mapped_bytes) {
  auto file = make_sealed_file("keel-region", size_bytes, pages);
  if (!file) return file.error();
  auto mapping = Mapping::map(file.value(), mapped_bytes);
  if (!mapping) return mapping.error();
  const FileName name = name_of(file.value());
  return SharedFile{std::move(file).value(), std::move(mapping).value(), name, size_bytes};
}

std::optional<PeerFile> PeerFile::open(int process, const FileName& name, Mapping::Access access) {
  Descriptor file =
      open_peer_file(process, name, access == Mapping::Access::read_only ? O_RDONLY : O_RDWR);
  if (!file) return std::nullopt;
  const Result<std::size_t> size_bytes = sealed_file_size(file, Pages::huge);
  if (!size_bytes) return std::nullopt;
  const Pages pages = pages_of(file);
  return PeerFile{std::move(file), size_bytes.value(), pages};
}

}  // namespace keel::detail
