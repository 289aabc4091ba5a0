// The C API: packed payloads. The C++ object lies in the caller's struct, so an operation allocates
// nothing for it, and nothing has to learn when the operation has ended.
#include "capi/packing.hpp"

#include <new>

#include "capi/values.hpp"

namespace keel::capi {
namespace {

class FunctionPacker final : public Packer {
 public:
  static constexpr std::uint64_t mark = 0x6b65'656c'7061'636b;

  FunctionPacker(keel_pack_function_t function, void* user) noexcept
      : function_(function), user_(user) {}

  std::size_t pack(std::size_t offset, MutableBytes into) noexcept override {
    return call_back(function_, offset, into.data(), into.size(), user_);
  }

 private:
  keel_pack_function_t function_;
  void* user_;
};

class FunctionUnpacker final : public Unpacker {
 public:
  static constexpr std::uint64_t mark = 0x6b65'656c'756e'706b;

  FunctionUnpacker(keel_unpack_function_t function, void* user,
                   keel_place_function_t place_function = nullptr) noexcept
      : function_(function), place_function_(place_function), user_(user) {}

  void unpack(std::size_t offset, ConstBytes piece) noexcept override {
    call_back(function_, offset, piece.data(), piece.size(), user_);
  }
  std::optional<MutableBytes> place(std::size_t size_bytes) noexcept override {
    if (place_function_ == nullptr) return {};
    void* memory = call_back(place_function_, size_bytes, user_);
    if (memory == nullptr) return {};
    return MutableBytes(static_cast<std::byte*>(memory), size_bytes);
  }

 private:
  keel_unpack_function_t function_;
  keel_place_function_t place_function_;
  void* user_;
};

// The struct's first word is the object's mark, and the object follows. It never changes, so any
// number of operations may use it at once.
template <class Object, class Struct>
keel_status_t make_in(const char* call, Struct* place, auto* function, void* user,
                      auto*... more_functions) noexcept {
  static_assert(sizeof Object::mark + sizeof(Object) <= sizeof(Struct));
  static_assert(std::is_trivially_destructible_v<Object>);
  return guard(call, [&] {
    Struct& result = output(place);
    need(function, "the function is null");
    (need(more_functions, "the function is null"), ...);
    result.opaque[0] = Object::mark;
    new (&result.opaque[1]) Object(function, user, more_functions...);
  });
}

template <class Object>
Object& object_at(const void* data, const char* why_not) {
  std::uint64_t mark = 0;
  if (data != nullptr) std::memcpy(&mark, data, sizeof mark);
  if (mark != Object::mark) refuse(why_not);
  auto* words = static_cast<std::uint64_t*>(const_cast<void*>(data));
  return *std::launder(reinterpret_cast<Object*>(words + 1));
}

}  // namespace

Packer& packer_at(const void* data) {
  return object_at<FunctionPacker>(data, "with KEEL_PACKED, data must be from keel_make_packer");
}

Unpacker& unpacker_at(const void* data) {
  return object_at<FunctionUnpacker>(data,
                                     "with KEEL_PACKED, buffer must be from keel_make_unpacker");
}

extern "C" {

KEEL_C_API keel_status_t keel_make_packer(keel_pack_function_t pack, void* user,
                                          keel_packer_t* packer) {
  return make_in<FunctionPacker>(__func__, packer, pack, user);
}

KEEL_C_API keel_status_t keel_make_unpacker(keel_unpack_function_t unpack, void* user,
                                            keel_unpacker_t* unpacker) {
  return make_in<FunctionUnpacker>(__func__, unpacker, unpack, user);
}

KEEL_C_API keel_status_t keel_make_placing_unpacker(keel_unpack_function_t unpack,
                                                    keel_place_function_t place, void* user,
                                                    keel_unpacker_t* unpacker) {
  return make_in<FunctionUnpacker>(__func__, unpacker, unpack, user, place);
}

}  // extern "C"
}  // namespace keel::capi
