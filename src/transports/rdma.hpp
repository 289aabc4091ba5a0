// An RDMA device, as the core sees it. It has no address of its own: two workers meet on a port,
// prove who they are, and then swap cards with which they make a second lane.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "keel/memory.hpp"
#include "mem/cursor.hpp"
#include "mem/rkey.hpp"
#include "transports/lane.hpp"

namespace keel::detail {

inline constexpr std::string_view rdma_name = "ib";

/// An access that the device makes to the peer's memory.
struct Transfer {
  enum class Kind : std::uint8_t {
    read,
    write,
    fetch_add,  // of 64 bits, like the next
    compare_swap,
    confirm,  // ends once all earlier writes are in the peer's memory
  };

  Kind kind{};
  std::uint64_t id = 0;  // for `LaneSink::on_transfer`; never zero
  Rkey remote{};
  std::uint64_t offset = 0;
  /// Readable memory that must still be there, or else the transfer is denied untouched.
  Rkey guard{};
  /// A write ends only once it is in the peer's memory, so that what follows by any path is later.
  bool is_confirmed = false;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

/// Unlike other lanes it does keep pointers to the caller's memory: from `lend` to `take_back`, and
/// from `start` to `on_transfer`. `close` ends them all.
class RdmaLane : public Lane {
 public:
  [[nodiscard]] RdmaLane* rdma() final { return this; }

  /// What the other side needs to reach this lane. Like `remote`, it may throw `bad_alloc`.
  [[nodiscard]] virtual Bytes card() const = 0;
  /// Takes the untrusted answer to an offer. `on_writable` or `on_failure` follows, unless it
  /// fails.
  [[nodiscard]] virtual std::optional<Error> join(ConstBytes card) = 0;
  /// Takes over the lane on which the two met. Its end is the first sign of the peer's death.
  virtual void keep(std::unique_ptr<Lane> introducer) = 0;

  /// The endpoint is wanted, and so may have more than the fewest buffers.
  virtual void admit() = 0;

  /// Lets the peer read `memory`; no key if it is better streamed. The same ID gives the same key.
  [[nodiscard]] virtual Rkey lend(std::uint64_t id, ConstBytes memory) = 0;
  /// Does nothing unless `id` names a loan.
  virtual void take_back(std::uint64_t id) = 0;

  /// False for no key, and for one that is known to be stale.
  [[nodiscard]] virtual bool reaches(const Rkey& remote) const = 0;
  [[nodiscard]] virtual bool has_atomics() const = 0;
  /// Writes a copy of `data`, if that can start at once. Only a denial is reported, with ID zero.
  [[nodiscard]] virtual bool try_write(const Rkey& remote, std::uint64_t offset,
                                       ConstBytes data) = 0;
  /// Transfers and writes start in order. `local` is not empty for a read or a write.
  virtual void start(const Transfer& transfer, const Cursor& local) = 0;
};

struct RegionTraits {
  Rights rights = Rights::none;
  /// It lies in an arena: a shared mapping, which a forked child does not get.
  bool is_allocated = false;
};

/// A region, opened to peers' devices.
struct Exposure {
  Rkey key;  // none if that could not be done
  /// The key is denied once this has gone, which must be before the device.
  std::shared_ptr<const void> registration;
};

/// It takes and pins the pages, which may take long, so it needs no lock.
using Exposer = std::function<Exposure()>;

/// Only `prepare_exposure` may throw `bad_alloc`, and then it has had no effect.
class Rdma : NonMovable {
 public:
  virtual ~Rdma() = default;

  /// Why there is no point in trying, if that is so.
  [[nodiscard]] virtual std::optional<Error> absence() = 0;
  /// A lane that waits for `join`. `remote` is where the other side is, for messages.
  virtual Result<std::unique_ptr<RdmaLane>> offer(std::string remote) = 0;
  /// A lane that is open to the owner of an untrusted card.
  virtual Result<std::unique_ptr<RdmaLane>> answer(std::string remote, ConstBytes card) = 0;

  /// Memory that stays mapped until `remove_region`, so that its registration can be reused.
  virtual void add_region(Region id, MutableBytes memory, const RegionTraits& traits) = 0;
  virtual void remove_region(Region id, MutableBytes memory) = 0;
  /// Empty if no device can have the region.
  [[nodiscard]] virtual Exposer prepare_exposure(MutableBytes memory, Rights rights) = 0;
};

}  // namespace keel::detail
