// The descriptors on which threads and event loops sleep.
#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>
#include <optional>

namespace keel::ofi {

class Domain;

class Descriptor {
 public:
  /// Takes what a system call has just returned, and throws if that failed.
  explicit Descriptor(int number);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const noexcept { return number_; }

 private:
  int number_;
};

/// Readable from `ring` until `silence`.
class Bell : public Descriptor {
 public:
  Bell();
  void ring() const noexcept;
  void silence() const noexcept;
};

/// What a completion queue or a counter needs for its `wait_obj`.
class WaitObject {
 public:
  [[nodiscard]] static bool is_supported(fi_wait_obj kind) noexcept;

  explicit WaitObject(fi_wait_obj kind);

  /// Null for `FI_WAIT_NONE`.
  [[nodiscard]] const Bell* bell() const noexcept { return bell_ ? &*bell_ : nullptr; }
  int control(int command, void* argument) const;
  /// For `fi_trywait`: after this, any news in `domain` makes the client's descriptor readable.
  int arm(Domain& domain);

 private:
  fi_wait_obj kind_;
  std::optional<Bell> bell_;
  std::optional<Descriptor> epoll_;  // of the bell and the domain's workers
  std::uint64_t endpoints_seen_ = 0;
};

}  // namespace keel::ofi
