// The gradient of the values that points read, with the same bits on every run.
//
// Any number of points may fall on a cell, so their terms are added with atomics. Adding floats in
// another order gives other bits, but adding integers does not. So there are three passes:
//   1. For each head of each cell, find the exponent of the largest term that it will get.
//   2. Scale each term by that exponent, cut it to a 64-bit integer, and add the integers.
//   3. Scale the sums back.
// Each head of each cell has its own exponent, so a huge term costs no other cell any precision. A
// term keeps the 60 bits from the top of the largest term down, less the bits needed to count a
// head's points: 42 bits remain for 200,000 points. For float64, a second word takes the bits that
// were cut off. Sorting the points by tile would make the result repeatable too, but takes five
// times the memory.
#include <cfloat>

#include "cuda/points/point_rows.cuh"

namespace roipool::cuda {
namespace {

template <class Real>
class FixedPoint {
 public:
  using Word = unsigned long long;
  static constexpr int kWords = sizeof(Real) / 4;

  explicit FixedPoint(const PointGeometry& geometry)
      : bits_(kSumBits - bits_to_hold(geometry.queries * geometry.level_points)) {}

  // The exponent field of a float, which rises with the magnitude. The result is never 0, as 0
  // marks an untouched cell.
  __device__ static int32_t exponent_of(Real magnitude) {
    const auto field = static_cast<int32_t>(bit_cast<Bits>(magnitude) >> kFractionBits);
    return clip(field & (2 * kBias + 1), 1, 2 * kBias);
  }

  // A power of two. It is held as two factors, since it may be beyond the range of one Real.
  struct Scale {
    Real first, second;

    __device__ explicit Scale(int32_t power = 0)
        : first(two_to(power / 2)), second(two_to(power - power / 2)) {}
    __device__ Real of(Real value) const { return value * first * second; }
  };

  __device__ Scale scale_for(int32_t exponent) const { return Scale(shift_for(exponent)); }

  __device__ void add(Word* words, Real term, Scale scale) const {
    if (term == 0) return;
    if (!is_finite(term)) {
      atomicOr(words, (term < 0 ? 0 : kPlusInfinity) | (term > 0 ? 0 : kMinusInfinity));
      return;
    }
    const Real scaled = scale.of(term);
    const auto whole = static_cast<int64_t>(scaled);
    atomicAdd(words, static_cast<Word>(whole) * kUnit);
    if constexpr (kWords == 2) {
      const Real rest = (scaled - static_cast<Real>(whole)) * two_to(bits_);
      atomicAdd(words + 1, static_cast<Word>(static_cast<int64_t>(rest)));
    }
  }

  __device__ Real total(const Word* words, int32_t exponent) const {
    const Real infinity = two_to(kBias + 1);
    if (const Word flags = words[0] % kUnit; flags != 0) {
      return (flags & kPlusInfinity ? infinity : 0) - (flags & kMinusInfinity ? infinity : 0);
    }
    Real sum = static_cast<Real>(static_cast<int64_t>(words[0])) * (Real{1} / kUnit);
    if constexpr (kWords == 2) {
      sum += static_cast<Real>(static_cast<int64_t>(words[1])) * two_to(-bits_);
    }
    return Scale(-shift_for(exponent)).of(sum);
  }

 private:
  using Bits = std::make_unsigned_t<IntegerLike<Real>>;
  static constexpr int kFractionBits = (kWords == 1 ? FLT_MANT_DIG : DBL_MANT_DIG) - 1;
  static constexpr int kBias = (kWords == 1 ? FLT_MAX_EXP : DBL_MAX_EXP) - 1;
  // A sum counts in units of four, which leaves its two lowest bits free. Those bits say which
  // infinities were among the terms; a NaN sets both.
  static constexpr Word kPlusInfinity = 1, kMinusInfinity = 2, kUnit = 4;
  static constexpr int kSumBits = 60;

  __device__ static Real two_to(int32_t power) {
    return bit_cast<Real>(static_cast<Bits>(power + kBias) << kFractionBits);
  }

  // The power of two by which terms of this exponent are scaled. The terms are under 2^(exponent -
  // kBias + 1), and must be under 2^bits_ once scaled.
  __device__ int32_t shift_for(int32_t exponent) const { return bits_ - (exponent - kBias + 1); }

  int bits_;
};

template <class T>
__device__ __forceinline__ RealOf<T> cotangent_at(const PointsAdjointProblem& problem, int64_t row,
                                                  int channel) {
  return cast<RealOf<T>>(
      static_cast<const T*>(problem.cotangent)[row * problem.channels + channel]);
}

// Pass 1. A row's threads together find the row's largest finite cotangent, and then divide the
// row's points among them.
template <class T>
__global__ void __launch_bounds__(kPointThreads)
    find_exponents(const __grid_constant__ FixedPointsAdjointProblem problem, int bits) {
  using Real = RealOf<T>;
  const RowThread thread(problem, bits);
  Real largest = 0;
  for (int c = thread.lane; c < problem.channels; c += thread.lanes) {
    const Real magnitude = fabs(cotangent_at<T>(problem, thread.row, c));
    if (is_finite(magnitude)) largest = greater(largest, magnitude);
  }
  largest = thread.over_row(largest, [](Real a, Real b) { return greater(a, b); });
  if (!thread.is_live) return;
  int32_t* const exponents = problem.exponents + problem.first_head(thread.row);
  const auto raise_corners = [&](int64_t /*index*/, const auto& stencil) {
    for (int k = 0; k < 4; ++k) {
      if (const int64_t cell = stencil.cell_with_share(k); cell >= 0) {
        atomicMax(exponents + cell * problem.heads,
                  FixedPoint<Real>::exponent_of(stencil.weight(k) * largest));
      }
    }
  };
  for_stencils<Real>(problem, thread.row, raise_corners, thread.lane, thread.lanes);
}

// Pass 2. Adjacent threads take adjacent channels, so that their atomics share sectors of memory.
template <class T>
__global__ void __launch_bounds__(kPointThreads)
    add_terms(const __grid_constant__ FixedPointsAdjointProblem problem, int bits,
              FixedPoint<RealOf<T>> format) {
  using Real = RealOf<T>;
  using Format = FixedPoint<Real>;
  const RowThread thread(problem, bits);
  if (!thread.is_live) return;
  const int64_t first_head = problem.first_head(thread.row);
  const auto channels = static_cast<int>(problem.channels);
  for_stencils<Real>(problem, thread.row, [&](int64_t /*index*/, const auto& stencil) {
    typename Format::Word* words[4] = {};
    typename Format::Scale scales[4];
    for (int k = 0; k < 4; ++k) {
      if (const int64_t cell = stencil.cell_with_share(k); cell >= 0) {
        const int64_t head = first_head + cell * problem.heads;
        words[k] = problem.words + head * channels * Format::kWords;
        scales[k] = format.scale_for(__ldg(problem.exponents + head));
      }
    }
    ROIPOOL_NO_UNROLL
    for (int c = thread.lane; c < channels; c += thread.lanes) {
      const Real cotangent = cotangent_at<T>(problem, thread.row, c);
      for (int k = 0; k < 4; ++k) {
        if (words[k] == nullptr) continue;
        format.add(words[k] + c * Format::kWords, stencil.weight(k) * cotangent, scales[k]);
      }
    }
  });
}

// Between passes 1 and 2. Only the heads that will get a term are cleared, as points often touch a
// small part of a large map. A thread takes N channels.
template <class T, int N>
struct ClearSums {
  using Sums = Packet<typename FixedPoint<RealOf<T>>::Word, N * FixedPoint<RealOf<T>>::kWords>;
  FixedPointsAdjointProblem problem;

  __device__ void operator()(int64_t packet) const {
    if (problem.exponents[packet / (problem.channels / N)] == 0) return;
    reinterpret_cast<Sums*>(problem.words)[packet] = Sums::of(0);
  }
};

// Pass 3. A thread takes N channels.
template <class T, int N>
struct WriteGradient {
  using Format = FixedPoint<RealOf<T>>;
  using Sums = typename ClearSums<T, N>::Sums;
  FixedPointsAdjointProblem problem;
  Format format;

  __device__ void operator()(int64_t packet) const {
    auto totals = Packet<RealOf<T>, N>::of(0);
    if (const int32_t exponent = problem.exponents[packet / (problem.channels / N)]) {
      const Sums sums = reinterpret_cast<const Sums*>(problem.words)[packet];
      for (int i = 0; i < N; ++i) {
        totals.lanes[i] = format.total(sums.lanes + i * Format::kWords, exponent);
      }
    }
    totals.template as<T>().store(static_cast<T*>(problem.gradient) + packet * N);
  }
};

}  // namespace

template <>
void solve(const FixedPointsAdjointProblem& problem, Stream stream) {
  if (problem.value_count() == 0) return;
  with_packets(problem, problem.gradient, problem.words, [&](auto type, auto lanes) {
    using T = decltype(type);
    constexpr int N = decltype(lanes)::value;
    const FixedPoint<RealOf<T>> format(problem);
    clear(problem.exponents, problem.batch * problem.cells * problem.heads * 4, stream);
    // A thread takes about four channels, which repays the cost of working out the geometry. But a
    // row gets at least four threads if it has four channels, as their atomics fill a sector.
    const int bits =
        lane_bits(greater(ceil_div(problem.channels, 4), lesser<int64_t>(problem.channels, 4)));
    const Grid grid = RowThread::grid(problem, bits);
    launch<find_exponents<T>>(grid, kPointThreads, stream, problem, bits);
    launch_over(problem.value_count() / N, stream, ClearSums<T, N>{problem});
    launch<add_terms<T>>(grid, kPointThreads, stream, problem, bits, format);
    launch_over(problem.value_count() / N, stream, WriteGradient<T, N>{problem, format});
  });
}

}  // namespace roipool::cuda
