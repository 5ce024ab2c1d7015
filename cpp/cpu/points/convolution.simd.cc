// One panel of a deformable convolution. A step samples a few taps of each of the panel's pixels,
// and adds their product with those taps' weights to the panel's sums.
//
// The outputs are cut into strips of a few vectors. The product keeps the sums of one strip of
// kProductRows pixels in registers, and the packed weights hold each strip as [depth][its outputs].
#include "cpu/points/convolution.h"
#include "cpu/points/single_points.h"
#include "cpu/runtime/tuning.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

using Floats = Vector<float>;
constexpr int N = kLanes<float>;
// A strip's sums take three quarters of the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kStripVectors = 4;
#else
constexpr int kStripVectors = 2;
#endif

// Calls body(Count<vectors>, first output) for each strip.
template <class Body>
ROIPOOL_INLINE void for_strips(const ConvolutionProblem& problem, const Body& body) {
  int64_t output = 0;
  for (; output + kStripVectors * N <= problem.outputs; output += kStripVectors * N) {
    body(Count<kStripVectors>{}, output);
  }
  for_vector_groups<kStripVectors, N>(static_cast<int>(round_up(problem.outputs - output, N)),
                                      [&](auto vectors, int further)
                                          ROIPOOL_LAMBDA { body(vectors, output + further); });
}

// Adds columns [kProductRows][depth] times a strip's weights to sums [kProductRows][width].
template <int K>
__attribute__((noinline)) void multiply(const float* columns, const float* weights, int64_t depth,
                                        bool is_first, float* sums, int64_t width) {
  Floats totals[kProductRows * K];
  const auto for_totals = [&](const auto& body) ROIPOOL_LAMBDA {
    unrolled<kProductRows>([&](int row) ROIPOOL_LAMBDA {
      unrolled<K>([&](int k)
                      ROIPOOL_LAMBDA { body(totals[row * K + k], sums + row * width + k * N); });
    });
  };
  for_totals([&](Floats& total, const float* sum)
                 ROIPOOL_LAMBDA { total = is_first ? Floats{} : load<float>(sum); });
  for (int64_t i = 0; i < depth; ++i, weights += K * N) {
    Floats strip[K];
    unrolled<K>([&](int k) ROIPOOL_LAMBDA { strip[k] = load<float>(weights + k * N); });
    unrolled<kProductRows>([&](int row) ROIPOOL_LAMBDA {
      const auto value = broadcast<Floats>(columns[row * depth + i]);
      unrolled<K>([&](int k) ROIPOOL_LAMBDA {
        totals[row * K + k] = multiply_add(value, strip[k], totals[row * K + k]);
      });
    });
  }
  for_totals([&](const Floats& total, float* sum) ROIPOOL_LAMBDA { store(sum, total); });
}

// Takes points one at a time, and writes the channels that they read a block at a time. The
// points' groups of offsets take turns.
class ColumnWriter {
 public:
  ColumnWriter(const ConvolutionProblem& problem, const PaddedCells<float>& cells, float* columns)
      : problem_(problem), cells_(cells), columns_(columns) {}

  // How many more points fit in the block.
  ROIPOOL_INLINE int room() const { return kPointBlock - count_; }

  // Adds one tap for `groups` of its groups of offsets, which must fit in the room.
  ROIPOOL_INLINE void add(float y, float x, const float* offsets, const float* mask, int groups) {
    const int64_t taps = problem_.taps();
    for (int i = 0; i < groups; ++i) {
      y_[count_ + i] = y + offsets[2 * i * taps];
      x_[count_ + i] = x + offsets[2 * i * taps + 1];
      weights_[count_ + i] = mask[i * taps];
    }
    count_ += groups;
    if (count_ == kPointBlock) flush();
  }

  __attribute__((noinline)) void flush() {
    using Lanes = ManyPoints<float>;
    using Integers = Lanes::Integers;
    static constexpr PointGeometry kPlainCells{};
    const PointLevel<Floats, Integers> map{
        Integers{}, Integers{} + static_cast<int32_t>(problem_.y.length),
        Integers{} + static_cast<int32_t>(problem_.x.length), Floats{} + 1, Floats{} + 1};
    for (int i = 0; i < count_; i += N) {
      const Stencil<Lanes> stencil(
          kPlainCells, map, {load<float>(x_ + i), load<float>(y_ + i), load<float>(weights_ + i)});
      unrolled<4>([&](int k)
                      ROIPOOL_LAMBDA { corners_.put(k, i, Corner<Lanes>::of_sum(stencil, k)); });
    }
    CornerCells<float> found;
    cells_.locate(corners_.cells, count_, found);
    const int64_t groups = problem_.offset_groups;
    const int64_t channels = problem_.channels / groups;
    with_covering_vectors<float>(channels, [&](auto lanes) {
      sum_corners<lanes.value>(found, corners_, {0, count_}, group_, groups, channels, columns_);
    });
    columns_ += count_ * channels;
    group_ = (group_ + count_) % groups;
    count_ = 0;
  }

 private:
  alignas(64) float y_[kPointBlock] = {}, x_[kPointBlock] = {}, weights_[kPointBlock] = {};
  BlockCorners<float> corners_;
  const ConvolutionProblem& problem_;
  const PaddedCells<float>& cells_;
  float* columns_;
  int64_t group_ = 0;  // of the block's first point
  int count_ = 0;
};

// Writes [pixel][tap][channel] for the taps [begin, end).
void sample(const ConvolutionProblem& problem, const PaddedCells<float>& cells, const Panel& panel,
            int64_t begin, int64_t end, float* columns) {
  const int64_t groups = problem.offset_groups;
  ColumnWriter writer(problem, cells, columns);
  int64_t row = panel.first_pixel / problem.x.results;
  int64_t column = panel.first_pixel % problem.x.results;
  const int64_t first_tap_y = begin / problem.x.taps;
  const int64_t first_tap_x = begin % problem.x.taps;
  for (int64_t i = 0; i < panel.pixels; ++i) {
    const int64_t pixel = panel.entry * problem.pixels() + panel.first_pixel + i;
    for (int64_t tap = begin, tap_y = first_tap_y, tap_x = first_tap_x; tap < end; ++tap) {
      for (int64_t group = 0; group < groups;) {
        const auto count = static_cast<int>(lesser<int64_t>(groups - group, writer.room()));
        const int64_t point = (pixel * groups + group) * problem.taps() + tap;
        writer.add(problem.y.place(row, tap_y), problem.x.place(column, tap_x),
                   problem.offsets + 2 * point, problem.mask + point, count);
        group += count;
      }
      if (++tap_x == problem.x.taps) tap_x = 0, ++tap_y;
    }
    if (++column == problem.x.results) column = 0, ++row;
  }
  writer.flush();
}

}  // namespace

void pack_weights(const ConvolutionProblem& problem, const float* weights, int64_t begin,
                  int64_t end, float* packed) {
  for (int64_t row = begin; row < end; ++row) {
    for_strips(problem, [&](auto vectors, int64_t output) ROIPOOL_LAMBDA {
      constexpr int kWidth = vectors.value * N;
      float* const target = packed + output * problem.depth() + row * kWidth;
      const int64_t count = lesser<int64_t>(kWidth, problem.outputs - output);
      store(target + kWidth - N, Floats{});
      widen_run(weights + row * problem.outputs + output, count, target);
    });
  }
}

void convolve_panel(const ConvolutionProblem& problem, const float* packed, const Panel& panel,
                    bool bypass_cache, Workspace& space) {
  const int64_t channels = problem.channels;
  const int64_t map_cells = problem.y.length * problem.x.length;
  const PaddedCells<float> cells(problem.features + panel.entry * map_cells * channels, map_cells,
                                 channels, channels / problem.offset_groups, space.tile);
  const int64_t rows = round_up(panel.pixels, kProductRows);
  const int64_t width = round_up(problem.outputs, N);
  const int64_t step = clip<int64_t>(tuning().panel_depth / channels, 1, problem.taps());
  auto* const columns = space.columns.reserve<float>(rows * step * channels + N);
  auto* const sums = space.values.reserve<float>(rows * width);
  for (int64_t tap = 0; tap < problem.taps(); tap += step) {
    const int64_t end = lesser(tap + step, problem.taps());
    const int64_t depth = (end - tap) * channels;
    sample(problem, cells, panel, tap, end, columns);
    memset(columns + panel.pixels * depth, 0, (rows - panel.pixels) * depth * sizeof(float));
    for_strips(problem, [&](auto vectors, int64_t output) ROIPOOL_LAMBDA {
      const float* const strip =
          packed + output * problem.depth() + tap * channels * vectors.value * N;
      for (int64_t row = 0; row < rows; row += kProductRows) {
        multiply<vectors.value>(columns + row * depth, strip, depth, tap == 0,
                                sums + row * width + output, width);
      }
    });
  }
  float* const result =
      problem.result + (panel.entry * problem.pixels() + panel.first_pixel) * problem.outputs;
  const int64_t runs = width == problem.outputs ? 1 : panel.pixels;
  for (int64_t run = 0; run < runs; ++run) {
    store_run(sums + run * width, panel.pixels / runs * problem.outputs,
              result + run * problem.outputs, bypass_cache);
  }
  finish_streams();
}

}  // namespace roipool::cpu::ROIPOOL_ISA
