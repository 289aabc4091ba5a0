// Holds the memory of a Python object in place, for as long as Keel may touch it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <vector>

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

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool is_writable() const noexcept { return is_writable_; }

 private:
  struct Release {
    void operator()(Py_buffer* view) const noexcept;
  };

  void take_buffer(nb::handle object);
  void take_tensor(nb::handle object);

  std::unique_ptr<Py_buffer, Release> view_;  // an exporter may rely on its address
  nb::ndarray<nb::ro> tensor_;
  MutableBytes bytes_;
  bool is_writable_ = false;
};

/// One object, or a list or tuple of them that are sent as if they were joined.
[[nodiscard]] std::vector<Pin> pin_payload(nb::handle payload);

}  // namespace keel::python
