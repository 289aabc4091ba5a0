// Holds the memory of a Python object in place, for as long as Keel may touch it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "keel/buffers.hpp"

namespace keel::python {

namespace nb = nanobind;

enum class Use : bool { read, write };

/// It is made and destroyed only with the GIL, and both may run Python code.
class BufferRef {
 public:
  /// Takes an object with the buffer protocol or DLPack. It raises unless that is contiguous native
  /// worker memory of plain values, which allows `use`.
  BufferRef(nb::handle object, Use use);
  BufferRef(BufferRef&& other) noexcept;
  BufferRef& operator=(BufferRef&&) = delete;
  ~BufferRef() { PyBuffer_Release(&view_); }

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool is_writable() const noexcept { return is_writable_; }

 private:
  BufferRef() noexcept = default;

  bool try_take_buffer(nb::handle object);
  void take_tensor(nb::handle object);

  Py_buffer view_{};  // the protocol lets a copy of it be released
  nb::ndarray<nb::ro> tensor_;
  nb::object torch_guard_;  // see keel/_tensors.py
  MutableBytes bytes_;
  bool is_writable_ = false;
};

}  // namespace keel::python
