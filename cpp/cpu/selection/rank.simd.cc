#include "cpu/selection/nms.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Real>
int list_keys(const Real* scores, Range range, RankKey<Real> low, RankKey<Real> high,
              Ranked<Real>* list) {
  constexpr int N = kLanes<Real>;
  int count = 0;
  int32_t first = range.begin;
  // The branch on the chosen scores is hard to predict, so one mask collects several vectors'
  // results.
  for (; range.end - first >= 64; first += 64) {
    uint64_t chosen = 0;
    unrolled<64 / N>([&](int k) ROIPOOL_LAMBDA {
      const auto keys = rank_key<Real, Vector<RankKey<Real>>>(load<Real>(scores + first + k * N));
      chosen |= uint64_t{mask_bits(keys - low < high - low)} << k * N;
    });
    for (; chosen != 0; chosen &= chosen - 1) {
      const int32_t index = first + __builtin_ctzll(chosen);
      list[count++] = {rank_key<Real>(scores[index]), index};
    }
  }
  for (; first < range.end; ++first) {
    list[count] = {rank_key<Real>(scores[first]), first};
    count += list[count].key - low < high - low;
  }
  return count;
}

template decltype(list_keys<float>) list_keys<float>;
template decltype(list_keys<double>) list_keys<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
