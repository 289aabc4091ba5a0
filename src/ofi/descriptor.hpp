// Owned file descriptors.
#pragma once

namespace keel::ofi {

/// It is never 0, 1 or 2, where a stray print would land.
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

/// An eventfd, which is readable from `ring` until `silence`.
class Bell : public Descriptor {
 public:
  Bell();
  void ring() const noexcept;
  void silence() const noexcept;
};

}  // namespace keel::ofi
