// Shows memory that C++ owns to Python.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "keel/buffers.hpp"

namespace keel::python {

namespace nb = nanobind;

/// A memoryview of bytes, which keeps `owner` for as long as it or anything made from it lives.
[[nodiscard]] nb::object make_view(std::shared_ptr<const void> owner, MutableBytes bytes,
                                   bool is_writable = true);

void bind_views(nb::module_& module);

}  // namespace keel::python
