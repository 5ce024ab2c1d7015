// A thin layer over the compiler's vector types. Intrinsics appear only here, and only where the
// generic form compiles badly.
#pragma once

#include <utility>

#include "common/element.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace roipool::cpu::ROIPOOL_ISA {

#if defined(__AVX512F__) && ROIPOOL_VECTOR_BYTES == 64
#define ROIPOOL_X86(name) _mm512_##name
#elif defined(__AVX2__) && ROIPOOL_VECTOR_BYTES == 32
#define ROIPOOL_X86(name) _mm256_##name
#elif defined(__x86_64__) && ROIPOOL_VECTOR_BYTES == 16
#define ROIPOOL_X86(name) _mm_##name
#endif

constexpr int kVectorBytes = ROIPOOL_VECTOR_BYTES;

// See instruction_set_for().
template <class T>
constexpr bool kIsBuilt = kVectorBytes == 16 || !std::is_same_v<T, double>;

// with_element(), for the types that this instruction set has kernels for.
template <class Body>
void with_built_element(Element element, const Body& body) {
  with_element(element, [&](auto type) {
    if constexpr (kIsBuilt<decltype(type)>) body(type);
  });
}

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// The elements in a cache line.
template <class T>
constexpr int64_t kLine = 64 / sizeof(T);

template <class T, int N>
struct VectorType {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kLanes<T>>
using Vector = typename VectorType<T, N>::Type;

// Whether V is a full-width vector of floats.
template <class V>
constexpr bool kIsFloats = std::is_same_v<V, Vector<float>>;

template <int N>
using Count = std::integral_constant<int, N>;

// For lambdas that hold vectors in registers.
#define ROIPOOL_LAMBDA __attribute__((always_inline))

template <int K, class Body>
ROIPOOL_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 16
  for (int k = 0; k < K; ++k) body(k);
}

template <class V, class T>
ROIPOOL_INLINE V broadcast(T value) {
  return value - V{};
}

template <class V>
ROIPOOL_INLINE V load_bytes(const void* source) {
  V vector;
  memcpy(&vector, source, sizeof(V));
  return vector;
}

// Loads N values of type T, converted to Lane.
template <class Lane, int N = kLanes<Lane>, class T>
ROIPOOL_INLINE Vector<Lane, N> load(const T* source) {
  using V = Vector<Lane, N>;
  if constexpr (kIsHalf<T>) {
    const auto halves = load_bytes<Vector<uint16_t, N>>(source);
#if defined(ROIPOOL_X86) && defined(__AVX2__)
    if constexpr (kIsFloats<V>) {
      const auto packed = bit_cast<Vector<long long, N / 4>>(halves);
      if constexpr (std::is_same_v<T, Float16>) {
        return ROIPOOL_X86(cvtph_ps)(packed);
      } else {
        return widen_bits<V>(T{}, bit_cast<Vector<uint32_t>>(ROIPOOL_X86(cvtepu16_epi32)(packed)));
      }
    }
#endif
    return widen_bits<V>(T{}, __builtin_convertvector(halves, Vector<uint32_t, N>));
  } else if constexpr (std::is_same_v<T, Boolean>) {
    return lesser(load<Lane, N>(reinterpret_cast<const std::uint8_t*>(source)), V{} + 1);
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
#if defined(ROIPOOL_X86) && defined(__AVX2__)
    if constexpr (kIsFloats<V>) {
      __m128i bytes{};
      memcpy(&bytes, source, N);
      return ROIPOOL_X86(cvtepi32_ps)(ROIPOOL_X86(cvtepu8_epi32)(bytes));
    }
#endif
    return __builtin_convertvector(
        __builtin_convertvector(load_bytes<Vector<T, N>>(source), Vector<int32_t, N>), V);
  } else if constexpr (std::is_same_v<T, uint16_t>) {
    return __builtin_convertvector(load_bytes<Vector<T, N>>(source), V);
  } else {
    return load_bytes<V>(source);
  }
}

// The values as they lie in memory when their type is T.
template <class T, class V>
ROIPOOL_INLINE auto narrow(V values) {
  constexpr int N = sizeof(V) / sizeof(values[0]);
  if constexpr (kIsHalf<T>) {
#if defined(ROIPOOL_X86) && defined(__AVX2__)
    if constexpr (std::is_same_v<T, Float16>) {
      return bit_cast<Vector<uint16_t, N>>(
          ROIPOOL_X86(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT));
    }
#endif
    const auto words = narrow_bits<Vector<uint32_t, N>>(T{}, values);
#if defined(__AVX2__) && ROIPOOL_VECTOR_BYTES == 32
    const auto wide = bit_cast<__m256i>(words);
    return bit_cast<Vector<uint16_t, N>>(
        _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
#else
    return __builtin_convertvector(words, Vector<uint16_t, N>);
#endif
  } else {
    return __builtin_convertvector(values, Vector<T, N>);
  }
}

template <class V>
ROIPOOL_INLINE void store(void* target, V values) {
  memcpy(target, &values, sizeof(V));
}

// A store that bypasses the cache where that is possible. The target is aligned to the vector.
template <class V>
ROIPOOL_INLINE void stream(void* target, V values) {
#ifdef ROIPOOL_X86
  if constexpr (sizeof(V) == kVectorBytes) {
    return ROIPOOL_X86(stream_ps)(static_cast<float*>(target), bit_cast<Vector<float>>(values));
  } else if constexpr (sizeof(V) == 16) {
    return _mm_stream_ps(static_cast<float*>(target), bit_cast<__m128>(values));
#ifdef __AVX2__
  } else if constexpr (sizeof(V) == 32) {
    return _mm256_stream_ps(static_cast<float*>(target), bit_cast<__m256>(values));
#endif
  }
#endif
  store(target, values);
}

// The second cache can wait for several times as many lines as the first cache.
enum class Cache : std::uint8_t { kFirst = 3, kSecond = 2 };

template <Cache Into>
ROIPOOL_INLINE void prefetch(const void* data) {
  __builtin_prefetch(data, 0, static_cast<int>(Into));
}

template <Cache Into, class T>
ROIPOOL_INLINE void prefetch(const T* data, int64_t count) {
  for (int64_t i = 0; i < count; i += kLine<T>) prefetch<Into>(data + i);
  prefetch<Into>(data + count - 1);  // the run may begin inside a line
}

// Makes streamed stores visible to other threads.
ROIPOOL_INLINE void finish_streams() {
#ifdef ROIPOOL_X86
  _mm_sfence();
#endif
}

// Fused where the instruction set can, at every width, so that all widths give the same bits.
template <class V>
ROIPOOL_INLINE V multiply_add(V a, V b, V c) {
#if defined(__FMA__) || defined(__aarch64__)
#ifdef ROIPOOL_X86
  if constexpr (kIsFloats<V>) return ROIPOOL_X86(fmadd_ps)(a, b, c);
  if constexpr (std::is_same_v<V, Vector<float, 4>>) return _mm_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Vector<float, 8>>) return _mm256_fmadd_ps(a, b, c);
#endif
  unrolled<sizeof(V) / sizeof(a[0])>([&](int lane) ROIPOOL_LAMBDA {
    if constexpr (sizeof(a[0]) == sizeof(float)) {
      c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    } else {
      c[lane] = __builtin_fma(a[lane], b[lane], c[lane]);
    }
  });
  return c;
#else
  return a * b + c;
#endif
}

// Returns `best` on a tie or a NaN.
template <class V>
ROIPOOL_INLINE V maximum(V best, V candidate) {
#ifdef ROIPOOL_X86
  if constexpr (kIsFloats<V>) return ROIPOOL_X86(max_ps)(candidate, best);
#endif
  return greater(best, candidate);
}

// The lanes in which `a` or `b` is NaN.
template <class V>
ROIPOOL_INLINE auto unordered(V a, V b) {
  using Mask = decltype(a != b);
#if defined(__AVX2__) && ROIPOOL_VECTOR_BYTES == 32
  if constexpr (kIsFloats<V>) return bit_cast<Mask>(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
#elif defined(__AVX512F__)
  if constexpr (kIsFloats<V>)
    return bit_cast<Mask>(_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q)));
#endif
  return Mask{(a != a) | (b != b)};
}

// A bit for each true lane.
template <class Mask>
ROIPOOL_INLINE uint32_t mask_bits(Mask mask) {
#ifdef ROIPOOL_X86
  if constexpr (sizeof(Mask) == kVectorBytes) {
#if ROIPOOL_VECTOR_BYTES == 64
    const auto words = bit_cast<__m512i>(mask);
    return sizeof(mask[0]) == 4 ? _mm512_movepi32_mask(words) : _mm512_movepi64_mask(words);
#else
    return sizeof(mask[0]) == 4 ? ROIPOOL_X86(movemask_ps)(bit_cast<Vector<float>>(mask))
                                : ROIPOOL_X86(movemask_pd)(bit_cast<Vector<double>>(mask));
#endif
  }
#endif
  uint32_t bits = 0;
  for (size_t lane = 0; lane < sizeof(Mask) / sizeof(mask[0]); ++lane)
    bits |= mask[lane] & 1U << lane;
  return bits;
}

template <class Mask>
ROIPOOL_INLINE bool any(Mask mask) {
  return mask_bits(mask) != 0;
}

// `any(a > b)`, which GCC would take from a mask register to a vector and back.
template <class V>
ROIPOOL_INLINE bool any_greater(V a, V b) {
#ifdef __AVX512F__
  if constexpr (kIsFloats<V>) return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ) != 0;
#endif
  return any(a > b);
}

#ifdef __AVX512F__
// The elements table[rows[i] * stride + i], for the rows below `height`.
class RowLanes {
 public:
  RowLanes() = default;
  ROIPOOL_INLINE RowLanes(Vector<uint32_t> rows, uint32_t height, uint32_t stride)
      : offsets_(bit_cast<__m512i>(rows * stride + kColumns)),
        inside_(_mm512_cmplt_epu32_mask(bit_cast<__m512i>(rows),
                                        _mm512_set1_epi32(static_cast<int>(height)))) {}

  ROIPOOL_INLINE bool empty() const { return inside_ == 0; }
  ROIPOOL_INLINE Vector<float> load(const float* table) const {
    return _mm512_mask_i32gather_ps(__m512{}, inside_, offsets_, table, 4);
  }
  ROIPOOL_INLINE void store(float* table, Vector<float> values) const {
    _mm512_mask_i32scatter_ps(table, inside_, offsets_, values, 4);
  }

 private:
  static constexpr Vector<uint32_t> kColumns{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  __m512i offsets_{};
  __mmask16 inside_ = 0;
};
#endif

// The lanes with these numbers, which count through `a` and then through `b`.
template <int... Lane, class V>
ROIPOOL_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){Lane...});
#endif
}

// Lanes of the two rows after the off-diagonal blocks of `Block` lanes have changed places.
template <int Block, bool Second, class V, int... Lane>
ROIPOOL_INLINE V exchange_blocks(V a, V b, std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int N = sizeof...(Lane);
  constexpr int kShift = Second ? Block : 0;
  return shuffle<(Lane + kShift + ((Lane & Block) ? N - Block : 0))...>(a, b);
}

template <class V, int N, int Block = N / 2>
ROIPOOL_INLINE void transpose(V (&rows)[N]) {
  constexpr auto kAll = std::make_integer_sequence<int, N>{};
#pragma GCC unroll 16
  for (int i = 0; i < N; ++i) {
    if ((i & Block) != 0) continue;
    const V first = rows[i];
    rows[i] = exchange_blocks<Block, false>(first, rows[i + Block], kAll);
    rows[i + Block] = exchange_blocks<Block, true>(first, rows[i + Block], kAll);
  }
  if constexpr (Block > 1) transpose<V, N, Block / 2>(rows);
}

// Covers `width` channels with body(Count<K>, first channel), K vectors of N lanes at a time.
template <int MaxVectors, int N, class Body>
ROIPOOL_INLINE void for_vector_groups(int width, const Body& body, int channel = 0) {
  for (; channel + MaxVectors * N <= width; channel += MaxVectors * N) {
    body(Count<MaxVectors>{}, channel);
  }
  if constexpr (MaxVectors > 1) {
    if (channel < width) for_vector_groups<MaxVectors / 2, N>(width, body, channel);
  }
}

}  // namespace roipool::cpu::ROIPOOL_ISA
