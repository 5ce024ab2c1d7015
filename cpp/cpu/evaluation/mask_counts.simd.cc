#include "cpu/evaluation/mask_counts.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// A piece is eight lines of 64 bytes, and line `k` gives bit `k` of each byte of the result.
ROIPOOL_INLINE void pack_piece(const std::uint8_t* pixels, void* bits) {
  using Bytes = Vector<std::uint8_t>;
  for (int first = 0; first < 64; first += kVectorBytes) {
    Bytes packed{};
    unrolled<8>([&](int64_t k) ROIPOOL_LAMBDA {
      const Bytes bit = (Bytes{} + 1) << k;
      packed |= load_bytes<Bytes>(pixels + 64 * k + first) != 0 ? bit : Bytes{};
    });
    store(static_cast<std::uint8_t*>(bits) + first, packed);
  }
}

}  // namespace

template <class Word>
void pack_pixels(const std::uint8_t* pixels, int64_t count, Word* bits) {
  for (; count >= kPiecePixels; count -= kPiecePixels) {
    pack_piece(pixels, bits);
    pixels += kPiecePixels;
    bits += kPieceWords;
  }
  if (count == 0) return;
  std::uint8_t last[kPiecePixels]{};
  memcpy(last, pixels, count);
  pack_piece(last, bits);
}

template <class Word>
int32_t count_shared(const Word* a, const Word* b, Range words) {
  int32_t count = 0;
#pragma GCC unroll 4
  for (int64_t i = words.begin; i < words.end; ++i) count += __builtin_popcountll(a[i] & b[i]);
  return count;
}

template decltype(pack_pixels<uint64_t>) pack_pixels<uint64_t>;
template decltype(count_shared<uint64_t>) count_shared<uint64_t>;

}  // namespace roipool::cpu::ROIPOOL_ISA
