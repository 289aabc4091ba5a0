// The only file that knows libsodium.
#include "base/crypto.hpp"

#include <sodium.h>

#include "base/assert.hpp"

namespace keel::detail {
namespace {

void initialise() {
  static const int result = sodium_init();
  KEEL_ASSERT(result >= 0);
}

const unsigned char* characters(ConstBytes bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

void fill_random(MutableBytes bytes) {
  initialise();
  randombytes_buf(bytes.data(), bytes.size());
}

Token keyed_hash(const Token& key, std::initializer_list<ConstBytes> parts) {
  initialise();
  Token hash{};
  crypto_generichash_state state;
  crypto_generichash_init(&state, characters(key), key.size(), hash.size());
  for (const ConstBytes part : parts) {
    if (!part.empty()) crypto_generichash_update(&state, characters(part), part.size());
  }
  crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(hash.data()), hash.size());
  return hash;
}

bool same_secret(const Token& one, const Token& other) {
  return crypto_verify_16(characters(one), characters(other)) == 0;
}

}  // namespace keel::detail
