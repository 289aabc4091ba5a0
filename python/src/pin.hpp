// Holds the memory of a Python object in place, for as long as Keel may touch it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "keel/buffers.hpp"

namespace keel::python {

namespace nb = nanobind;

enum class Use : bool { read, write };

/// It is made and destroyed only with the GIL, and both may run Python code.
class Pin {
 public:
  /// Takes an object with the buffer protocol or DLPack. It raises unless that is contiguous host
  /// memory of plain values, which allows `use`.
  Pin(nb::handle object, Use use);
  Pin(Pin&& other) noexcept;
  Pin& operator=(Pin&&) = delete;
  ~Pin() { PyBuffer_Release(&view_); }

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool is_writable() const noexcept { return is_writable_; }

 private:
  Pin() noexcept = default;

  void take_buffer(nb::handle object);
  void take_tensor(nb::handle object);

  Py_buffer view_{};  // the protocol lets a copy of it be released
  nb::ndarray<nb::ro> tensor_;
  MutableBytes bytes_;
  bool is_writable_ = false;
};

}  // namespace keel::python
