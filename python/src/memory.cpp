// Regions, keys and batches.
#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include "operation.hpp"
#include "view.hpp"

namespace keel::python {
namespace {

// Allocated memory belongs to the context, so that views of it can outlive the worker.
struct Allocation : NonMovable {
  explicit Allocation(Context own_context) : context(std::move(own_context)) {}
  ~Allocation() {
    if (fork_count() == forks) context.deregister(id);
  }

  Context context;
  Region id = Region::none;
  MutableBytes bytes;
  unsigned forks = fork_count();
};

struct OwnRegion {
  void close() {
    if (allocation.use_count() > 1)
      throw nb::buffer_error("the region's memory cannot be freed while views of it exist");
    allocation.reset();
    if (!host->is_open() || !host->registered.contains(registered)) return;
    host->call_slowly([id = registered](Worker& worker) { worker.deregister(id); });
    const auto unused = host->registered.extract(registered);
  }
  [[nodiscard]] nb::object memory() const {
    if (!allocation) throw nb::value_error("the region was not allocated, or has been closed");
    return make_view(allocation, allocation->bytes);
  }

  std::shared_ptr<Host> host;
  Region registered = Region::none;
  std::shared_ptr<Allocation> allocation{};
  std::vector<std::byte> key{};
};

Rights rights_of(bool is_writable) { return is_writable ? Rights::all : Rights::read; }

OwnRegion register_memory(const std::shared_ptr<Host>& host, nb::handle buffer, bool is_writable) {
  Pin pin(buffer, is_writable ? Use::write : Use::read);
  OwnRegion region{host};
  // The entry is made first, so that no failure leaves a region without its pin.
  std::map<Region, Pin> one;
  auto entry = one.extract(one.emplace(Region::none, std::move(pin)).first);
  region.registered =
      host->worker().register_memory(entry.mapped().bytes(), {rights_of(is_writable)}).value();
  entry.key() = region.registered;
  host->registered.insert(std::move(entry));
  host->call_slowly(
      [&](Worker& worker) { region.key = worker.pack_key(region.registered).value(); });
  return region;
}

OwnRegion allocate(const std::shared_ptr<Host>& host, std::size_t size_bytes, bool is_writable) {
  OwnRegion region{.host = host,
                   .allocation = std::make_shared<Allocation>(host->worker().context().value())};
  Allocation& made = *region.allocation;
  host->call_slowly([&](Worker& /*worker*/) {
    made.id = made.context.allocate(size_bytes, {.rights = rights_of(is_writable)}).value();
    made.bytes = made.context.memory(made.id).value();
    // A fork's child has the views too, and would crash if they showed no memory there.
    madvise(made.bytes.data(), made.bytes.size(), MADV_DOFORK);
    region.key = made.context.pack_key(made.id).value();
  });
  return region;
}

struct Prepared {
  std::vector<Pin> pins;
  BlockList list;
};

struct Blocks {
  Blocks(const nb::iterable& local, const nb::iterable& remote) {
    std::vector<MutableBytes> pieces;
    for (const nb::handle each : local)
      pieces.push_back(prepared->pins.emplace_back(each, Use::read).bytes());
    std::vector<nb::object> keys;
    std::vector<RemoteBlock> blocks;
    for (const nb::handle each : remote) {
      std::tuple<nb::object, std::uint64_t, std::uint64_t> block;
      if (!nb::try_cast(each, block) || !nb::isinstance<RemoteKey>(std::get<0>(block)))
        throw nb::type_error(
            "a remote block is (RemoteKey, offset, size), with no negative number");
      const auto& [key, offset, size_bytes] = block;
      blocks.push_back({nb::cast<const RemoteKey*>(keys.emplace_back(key)), offset, size_bytes});
    }
    prepared->list = BlockList::prepare(pieces, blocks).value();
    for (const RemoteBlock& block : blocks) remote_sizes.push_back(block.size_bytes);
  }

  std::shared_ptr<Prepared> prepared = std::make_shared<Prepared>();
  std::vector<std::uint64_t> remote_sizes;
};

struct Selection {
  std::shared_ptr<const Prepared> prepared;
  std::vector<BlockPair> pairs{};
  bool is_writable = true;
};

Selection select(const Blocks& blocks, const std::vector<std::uint32_t>& local,
                 const std::vector<std::uint32_t>& remote) {
  if (local.size() != remote.size())
    throw nb::value_error("there must be as many local indices as remote ones");
  Selection selection{blocks.prepared};
  const std::vector<Pin>& pins = blocks.prepared->pins;
  for (std::size_t index = 0; index < local.size(); ++index) {
    const BlockPair pair = selection.pairs.emplace_back(BlockPair{local[index], remote[index]});
    if (pair.local >= pins.size() || pair.remote >= blocks.remote_sizes.size())
      throw nb::index_error(fmt::format("the pair at {} names no block", index).c_str());
    if (pins[pair.local].bytes().size() != blocks.remote_sizes[pair.remote])
      throw nb::value_error(
          fmt::format("the blocks of the pair at {} differ in size", index).c_str());
    selection.is_writable &= pins[pair.local].is_writable();
  }
  return selection;
}

using Notice = std::optional<std::pair<HandlerId, nb::bytes>>;

BatchOptions options_of(const Notice& notice) {
  if (!notice) return {};
  if (notice->second.size() > max_active_header_bytes)
    throw nb::value_error("a notification's header holds up to 4096 bytes");
  return {.notification = Notification{notice->first, bytes_of(notice->second)}};
}

template <class Byte>
Operation post_batch(const Link& link, nb::handle batch, const Notice& notice) {
  constexpr bool is_put = std::is_const_v<Byte>;
  const BatchOptions options = options_of(notice);
  std::unique_ptr<Job> job = link.job(is_put ? "put" : "get");
  const auto post_blocks = [&](const auto&... blocks) {
    return post(link.host, std::move(job), [&](Worker& worker, Job& /*job*/) {
      if constexpr (is_put) {
        return worker.put_batch(link.target(), blocks..., options);
      } else {
        return worker.get_batch(link.target(), blocks..., options);
      }
    });
  };
  if (nb::isinstance<Selection>(batch)) {
    const auto& selection = nb::cast<const Selection&>(batch);
    if (!is_put && !selection.is_writable) throw nb::type_error("a local block is read-only");
    job->kept = selection.prepared;
    return post_blocks(selection.prepared->list, std::span(selection.pairs));
  }
  std::vector<nb::object> keys;
  std::vector<BatchBlock<Byte>> blocks;
  for (const nb::handle each : batch) {
    std::tuple<nb::object, nb::object, std::uint64_t> block;
    if (!nb::try_cast(each, block) || !nb::isinstance<RemoteKey>(std::get<1>(block)))
      throw nb::type_error("a block is (buffer, RemoteKey, offset), with no negative offset");
    const auto& [buffer, key, offset] = block;
    blocks.push_back({job->pins.emplace_back(buffer, is_put ? Use::read : Use::write).bytes(),
                      nb::cast<const RemoteKey*>(keys.emplace_back(key)), offset});
  }
  return post_blocks(std::span<const BatchBlock<Byte>>(blocks));
}

}  // namespace

void bind_memory(nb::module_& module, nb::class_<Host>& host, nb::class_<Link>& link) {
  nb::class_<RemoteKey>(module, "RemoteKey",
                        "The permission to access a peer's region, from the bytes of its key.")
      .def(
          "__init__",
          [](RemoteKey* self, nb::handle packed) {
            new (self) RemoteKey(RemoteKey::unpack(Pin(packed, Use::read).bytes()).value());
          },
          nb::arg("packed"))
      .def_prop_ro("size", &RemoteKey::size_bytes);
  nb::class_<OwnRegion>(module, "Region")
      .def_prop_ro("key", [](const OwnRegion& self) { return to_python(self.key); })
      .def_prop_ro("memory", &OwnRegion::memory)
      .def("close", &OwnRegion::close);
  const nb::class_<Selection> selection(module, "Batch",
                                        "Pairs of blocks from `BlockList.select`.");
  nb::class_<Blocks>(module, "BlockList",
                     "Local buffers and remote blocks that batches name by their indices.")
      .def(nb::init<const nb::iterable&, const nb::iterable&>(), nb::arg("local"),
           nb::arg("remote"))
      .def("select", select, nb::arg("local"), nb::arg("remote"));
  host.def("register", register_memory).def("allocate", allocate);
  link.def("get_batch", post_batch<std::byte>, nb::arg("batch"), nb::arg("notify").none())
      .def("put_batch", post_batch<const std::byte>, nb::arg("batch"), nb::arg("notify").none());
}

}  // namespace keel::python
