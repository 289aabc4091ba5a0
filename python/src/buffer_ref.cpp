// Checks what the buffer protocol and DLPack tell of an object's memory.
#include "buffer_ref.hpp"

#include <string>
#include <string_view>
#include <utility>

namespace keel::python {
namespace {

// A format of the struct module, in which field names stand between colons. Bytes from a peer in
// the place of a pointer would corrupt the interpreter.
bool has_pointers(std::string_view format) {
  bool is_in_name = false;
  for (std::size_t index = 0; index < format.size(); ++index) {
    const char code = format[index];
    is_in_name ^= code == ':';
    const bool is_complex = code == 'Z' && format.find_first_of("efdg", index) == index + 1;
    if (!is_in_name && !is_complex && std::string_view("OPzZ&X").find(code) != std::string::npos)
      return true;
  }
  return false;
}

constexpr const char* not_contiguous =
    "the buffer is not C-contiguous; pass a contiguous copy, such as numpy.ascontiguousarray gives";

}  // namespace

BufferRef::BufferRef(BufferRef&& other) noexcept
    : view_(std::exchange(other.view_, {})),
      tensor_(std::move(other.tensor_)),
      torch_guard_(std::move(other.torch_guard_)),
      bytes_(other.bytes_),
      is_writable_(other.is_writable_) {}

// It delegates, so that the destructor runs if a check fails.
BufferRef::BufferRef(nb::handle object, Use use) : BufferRef() {
  const bool has_buffer = PyObject_CheckBuffer(object.ptr()) != 0;
  if (!has_buffer && !nb::hasattr(object, "__dlpack__")) {
    throw nb::type_error(("a " + std::string(nb::inst_name(object).c_str()) +
                          " has neither the buffer protocol nor DLPack")
                             .c_str());
  }
  if (!has_buffer || !try_take_buffer(object)) take_tensor(object);
  if (use == Use::write && !is_writable_) throw nb::type_error("the buffer is read-only");
}

// False if it has refused, but has DLPack.
bool BufferRef::try_take_buffer(nb::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_FULL_RO) != 0) {
    nb::python_error refusal;
    // The protocol has no format for types such as bfloat16 and datetime64.
    const nb::object type = nb::getattr(object, "dtype", nb::none());
    const bool is_plain = nb::getattr(type, "hasobject", nb::none()).is(nb::bool_(false));
    if (!is_plain || PyObject_GetBuffer(object.ptr(), &view_, PyBUF_STRIDES) != 0) {
      PyErr_Clear();
      if (nb::hasattr(object, "__dlpack__")) return false;
      refusal.restore();
      throw nb::python_error();
    }
  }
  if (PyBuffer_IsContiguous(&view_, 'C') == 0) throw nb::value_error(not_contiguous);
  if (view_.format != nullptr && has_pointers(view_.format))
    throw nb::type_error("the buffer holds Python objects or pointers, and not plain values");
  bytes_ = {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  is_writable_ = view_.readonly == 0;
  return true;
}

void BufferRef::take_tensor(nb::handle object) {
  const nb::object exported = nb::module_::import_("keel._tensors").attr("export")(object);
  const nb::object capsule = exported[0];
  torch_guard_ = exported[1];
  // A capsule from before DLPack 1.0 cannot say that it is read-only. PyTorch's never is.
  const bool can_tell = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  nb::ndarray<> writable;
  is_writable_ = (can_tell || !torch_guard_.is_none()) && nb::try_cast(capsule, writable, false);
  if (is_writable_) {
    tensor_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(capsule, tensor_, false)) {
    throw nb::type_error("__dlpack__ has not given a tensor");
  }
  if (tensor_.device_type() != nb::device::cpu::value &&
      tensor_.device_type() != nb::device::cuda_host::value) {
    throw nb::value_error("the tensor is not in host memory");
  }
  std::int64_t stride = 1;
  for (std::size_t axis = tensor_.ndim(); tensor_.size() > 0 && axis-- > 0;) {
    if (tensor_.shape(axis) > 1 && tensor_.stride(axis) != stride)
      throw nb::value_error(not_contiguous);
    stride *= static_cast<std::int64_t>(tensor_.shape(axis));
  }
  const std::size_t bits = std::size_t{tensor_.dtype().bits} * tensor_.dtype().lanes;
  if (bits % 8 != 0) throw nb::type_error("the tensor's elements are not whole bytes");
  bytes_ = {static_cast<std::byte*>(const_cast<void*>(tensor_.data())),
            tensor_.size() * (bits / 8)};
}

}  // namespace keel::python
