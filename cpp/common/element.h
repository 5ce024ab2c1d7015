// The four feature types, and conversion to and from the type that they are computed in.
#pragma once

#include <type_traits>

#include "common/portable.h"

namespace roipool {

enum class Element : std::uint8_t { kFloat32, kFloat64, kBFloat16, kFloat16 };

struct BFloat16 {
  uint16_t bits;
};

struct Float16 {
  uint16_t bits;
};

// One of XLA's booleans. It is not a `bool`, as its byte may be anything: Pillow's masks hold 255.
enum class Boolean : std::uint8_t {};

ROIPOOL_INLINE bool is_true(Boolean value) { return value != Boolean{}; }

// The type of the geometry and the sums that go with features of type T.
template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// An integer type as wide as `Real`, so that the mask of one SIMD comparison can select among both
// reals and integers.
template <class Real>
using IntegerLike = std::conditional_t<sizeof(Real) == 8, int64_t, int32_t>;

// Calls `body` with a value of the C++ type that `element` names.
template <class Body>
auto with_element(Element element, const Body& body) {
  switch (element) {
    case Element::kFloat64:
      return body(double{});
    case Element::kBFloat16:
      return body(BFloat16{});
    case Element::kFloat16:
      return body(Float16{});
    default:
      return body(float{});
  }
}

// Like `with_element`, but passes a value of the type that `element` is computed in.
template <class Body>
auto with_real(Element element, const Body& body) {
  return element == Element::kFloat64 ? body(double{}) : body(float{});
}

ROIPOOL_INLINE int64_t element_bytes(Element element) {
  if (element == Element::kFloat64) return 8;
  return element == Element::kFloat32 ? 4 : 2;
}

ROIPOOL_INLINE int64_t real_bytes(Element element) { return element == Element::kFloat64 ? 8 : 4; }

// `Floats` and `Words` are float and uint32_t, or SIMD vectors of them; each word holds the 16 bits
// of one narrow float. Narrowing rounds to nearest even. No step depends on whether subnormal
// floats are flushed.

template <class Floats, class Words>
ROIPOOL_INLINE Floats widen_bits(BFloat16 /*type*/, Words words) {
  return bit_cast<Floats>(words << 16);
}

template <class Words, class Floats>
ROIPOOL_INLINE Words narrow_bits(BFloat16 /*type*/, Floats values) {
  const Words bits = bit_cast<Words>(values);
  const Words rounded = bits + 0x7FFFU + ((bits >> 16) & 1U);
  return (values == values ? rounded : bits | 0x400000U) >> 16;
}

template <class Floats, class Words>
ROIPOOL_INLINE Floats widen_bits(Float16 /*type*/, Words words) {
  constexpr uint32_t kRebias = 112U << 23;
  const Words exponent = words & 0x7C00U;
  const Words normal = ((words & 0x7FFFU) << 13) + kRebias;
  const Words subnormal = bit_cast<Words>(bit_cast<Floats>(normal + (1U << 23)) - 0x1p-14F);
  const Words large = exponent == 0x7C00U ? normal + kRebias : normal;
  return bit_cast<Floats>((exponent == 0U ? subnormal : large) | ((words & 0x8000U) << 16));
}

template <class Words, class Floats>
ROIPOOL_INLINE Words narrow_bits(Float16 /*type*/, Floats values) {
  const Words bits = bit_cast<Words>(values);
  const Words magnitude = bits & 0x7FFFFFFFU;
  const Words normal = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
  // Floats just above one half are spaced as subnormal float16 values are.
  const Words subnormal = bit_cast<Words>(bit_cast<Floats>(magnitude) + 0.5F) - (126U << 23);
  Words result = magnitude < (113U << 23) ? subnormal : normal;
  result = magnitude >= (143U << 23) ? Words{} + 0x7C00U : result;
  result = magnitude > (255U << 23) ? Words{} + 0x7E00U : result;
  return result | ((bits >> 16) & 0x8000U);
}

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;

template <class To, class From>
ROIPOOL_INLINE To convert(From value) {
  if constexpr (kIsHalf<From>) {
    return widen_bits<float>(From{}, uint32_t{value.bits});
  } else if constexpr (kIsHalf<To>) {
    return To{static_cast<uint16_t>(narrow_bits<uint32_t>(To{}, value))};
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return is_true(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace roipool
