// What lets one definition serve the host, CUDA and every instruction set.
#pragma once

#include <cstdint>
#include <cstring>

// Functions with this mark are always inlined. The linker could otherwise keep only the AVX-512
// copy of a function, and give that copy to every caller.
#ifdef __CUDACC__
#define ROIPOOL_INLINE __host__ __device__ __forceinline__
#else
#define ROIPOOL_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define ROIPOOL_NO_UNROLL _Pragma("unroll 1")
#else
#define ROIPOOL_NO_UNROLL
#endif

#ifdef __CUDACC__
#define ROIPOOL_UNROLL
#else
#define ROIPOOL_UNROLL _Pragma("GCC unroll 16")
#endif

namespace roipool {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

template <class To, class From>
ROIPOOL_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// `lesser` and `greater` take scalars and SIMD vectors alike, and return `a` when either side is
// NaN.
template <class T>
ROIPOOL_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
ROIPOOL_INLINE T greater(T a, T b) {
  return b > a ? b : a;
}

template <class T>
ROIPOOL_INLINE T absolute(T value) {
  return greater(value, -value);
}

template <class T>
ROIPOOL_INLINE T clip(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class Real>
ROIPOOL_INLINE bool is_finite(Real value) {
  return value * 0 == 0;
}

template <class Real>
ROIPOOL_INLINE Real not_a_number() {
  return static_cast<Real>(bit_cast<float>(0x7FC00000U));
}

ROIPOOL_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

ROIPOOL_INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The half-open interval [begin, end).
struct Range {
  int32_t begin, end;

  ROIPOOL_INLINE int32_t size() const { return end - begin; }
  ROIPOOL_INLINE bool empty() const { return end <= begin; }
  ROIPOOL_INLINE bool contains(int32_t index) const { return index >= begin && index < end; }
};

ROIPOOL_INLINE Range hull(Range a, Range b) {
  return {lesser(a.begin, b.begin), greater(a.end, b.end)};
}

ROIPOOL_INLINE bool overlap(Range a, Range b) {
  return greater(a.begin, b.begin) < lesser(a.end, b.end);
}

}  // namespace roipool
