#include "cpu/pool/score_pool.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {

void fold(Element element, const void* array, int64_t first, int64_t count, int64_t period,
          void* totals) {
  with_built_element(element, [&](auto type) {
    using Real = RealOf<decltype(type)>;
    constexpr int N = kLanes<Real>;
    auto* const sums = static_cast<Real*>(totals);
    memset(sums, 0, period * sizeof(Real));
    for (int64_t start = 0; start < count; start += period) {
      const auto* const values = static_cast<const decltype(type)*>(array) + first + start;
      const int64_t length = lesser(period, count - start);
      int64_t i = 0;
      for (; i + N <= length; i += N) {
        __builtin_prefetch(values + lesser<int64_t>(i + 512, count - start));
        store(sums + i, load<Real>(sums + i) + load<Real>(values + i));
      }
      for (; i < length; ++i) sums[i] += convert<Real>(values[i]);
    }
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
