// Align for narrow maps, whose cells take a few vectors at most, or only a part of one.
//
// A row of bins takes two passes. The first pass adds up the map's rows under those bins, with
// vectors that run along the rows. The second pass takes each bin's columns from that sum, with the
// narrowest vectors that hold a cell. The lanes past a cell's channels belong to the next cell, and
// are thrown away: the next bin overwrites them.
//
// A "plane" is the part of a map whose channels are adjacent: the whole map if channels are last,
// and one channel if they are first.
#include "cpu/runtime/tuning.h"
#include "cpu/sampling/box_taps.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

template <class Source>
struct Plane {
  const Source* data;
  int64_t row_stride, size;
};

template <int N, class Real, class Source>
ROIPOOL_INLINE Vector<Real, N> sum_down(const Source* top, int64_t row_stride, Taps<Real> rows) {
  Vector<Real, N> sum{};
  for (const Tap<Real>& row : rows) {
    sum = multiply_add(broadcast<Vector<Real, N>>(row.weight),
                       load<Real, N>(top + row.cell * row_stride), sum);
  }
  return sum;
}

// Calls body(first channel) for the vectors that cover a cell. Only the widest kind takes several.
template <class Real, int N, class Body>
ROIPOOL_INLINE void for_vectors(int64_t channels, const Body& body) {
  if constexpr (N < kLanes<Real>) return body(0);
  for (int64_t start = 0; start < channels; start += N) body(start);
}

// A box's columns: where their sums lie between the two passes, and which of them each bin takes.
template <class Real>
class Columns {
 public:
  Columns(const BoxTaps<Real>& taps, int32_t bins, int64_t channels, Workspace& space)
      : taps_(taps),
        all_{taps.x(0).begin(), taps.x(bins - 1).end()},
        bins_(bins),
        channels_(channels) {
    Range span{kMaxMapSide, 0};
    for (const Tap<Real>& column : all_) span = hull(span, {column.cell, column.cell + 1});
    const int64_t count = all_.end() - all_.begin();
    left_ = int64_t{span.begin} * channels;
    length_ = span.empty() ? 0 : span.size() * channels;
    is_whole_ =
        length_ >= kLanes<Real> && length_ <= tuning().row_elements &&
        length_ <= tuning().row_vectors_for_a_tap * round_up(channels, kLanes<Real>) * count;
    if (!is_whole_) length_ = count * channels;
    // After the sums come a vector of slack, and then a cell of zeros.
    const int64_t further = kLanes<Real> + round_up(channels, kLanes<Real>);
    sums_ = space.values.reserve<Real>(length_ + further);
    memset(sums_ + length_, 0, further * sizeof(Real));
    tabulate(space.columns);
  }

  // The first pass. Where the bins are far apart, only the columns that have taps are summed.
  template <int N, class Source>
  ROIPOOL_INLINE void add_up(const Plane<Source>& plane, Taps<Real> rows) const {
    Real* sums = sums_;
    if (is_whole_) {
      const Source* const top = plane.data + left_;
      const int64_t stride = plane.row_stride;
      return in_overlapping_steps<kLanes<Real>>(length_, [&](int64_t i) {
        store(sums + i, sum_down<kLanes<Real>>(top + i, stride, rows));
      });
    }
    const int64_t lowest = rows.begin() == rows.end() ? 0 : rows.end()[-1].cell * plane.row_stride;
    for (const Tap<Real>& column : all_) {
      for_vectors<Real, N>(channels_, [&](int64_t start) ROIPOOL_LAMBDA {
        const int64_t first = column.cell * channels_ + start;
        if (lowest + first + N <= plane.size) {
          return store(sums + start, sum_down<N>(plane.data + first, plane.row_stride, rows));
        }
        for (int64_t c = 0; start + c < channels_; ++c) {
          store(sums + start + c, sum_down<1>(plane.data + first + c, plane.row_stride, rows));
        }
      });
      sums += channels_;
    }
  }

  // The second pass. It overwrites up to N numbers past the last bin.
  template <int N>
  __attribute__((noinline)) void write_bins(Real fill, Real* bins) const {
    using V = Vector<Real, N>;
    const Real* const sums = sums_;
    const int64_t channels = channels_;
    const int32_t count = bins_;
    const Read* read = reads_;
    const auto write = [&](const auto& reads_of) ROIPOOL_LAMBDA {
      for (int32_t q = 0; q < count; ++q, bins += channels) {
        const int64_t reads = reads_of(q);
        for_vectors<Real, N>(channels, [&](int64_t start) ROIPOOL_LAMBDA {
          V sum = broadcast<V>(fill);
          for (int64_t i = 0; i < reads; ++i) {
            sum = multiply_add(broadcast<V>(read[i].weight),
                               load<Real, N>(sums + read[i].place + start), sum);
          }
          store(bins + start, sum);
        });
        read += reads;
      }
    };
    if (reads_in_a_bin_ == 2) return write([](int32_t) { return 2; });
    if (reads_in_a_bin_ == 4) return write([](int32_t) { return 4; });
    write([&](int32_t q) { return taps_.x(q).end() - taps_.x(q).begin(); });
  }

 private:
  struct Read {
    int32_t place;  // among the sums
    Real weight;
  };

  // If no bin has over 4 taps, reads of zeros give all bins one number of reads. A loop of varying
  // length would take several times as long.
  void tabulate(Scratch& scratch) {
    int64_t most = 0;
    for (int32_t q = 0; q < bins_; ++q)
      most = greater<int64_t>(most, taps_.x(q).end() - taps_.x(q).begin());
    reads_in_a_bin_ = most <= 2 ? 2 : most <= 4 ? 4 : 0;
    Read* read = reads_ = scratch.reserve<Read>(all_.end() - all_.begin() + 4 * bins_);
    for (int32_t q = 0; q < bins_; ++q) {
      for (const Tap<Real>& column : taps_.x(q)) {
        const int64_t place =
            is_whole_ ? column.cell * channels_ - left_ : (&column - all_.begin()) * channels_;
        *read++ = {static_cast<int32_t>(place), column.weight};
      }
      while (read < reads_ + (q + 1) * reads_in_a_bin_)
        *read++ = {static_cast<int32_t>(length_ + kLanes<Real>), 0};
    }
  }

  const BoxTaps<Real>& taps_;
  Taps<Real> all_;
  int32_t bins_;
  int64_t channels_, left_, length_;
  bool is_whole_;  // whether the sums hold every column from the box's first to its last
  int reads_in_a_bin_ = 0;
  Real* sums_;
  Read* reads_ = nullptr;
};

template <class T, class Source, int N>
void align_boxes(const AlignProblem& problem, const TapList& list, bool bypass_cache,
                 Workspace& space) {
  using Real = RealOf<T>;
  const Regions& regions = problem.regions;
  const int64_t channels = regions.channels_last ? regions.channels : 1;
  const int64_t row_length = regions.bins_x * channels;
  // Rows of bins wait in the first cache, and leave it together.
  const auto run = static_cast<int32_t>(clip<int64_t>(4096 / row_length, 1, regions.bins_y));
  Real* const bins = space.bands.reserve<Real>(run * row_length + N);
  for (int64_t i = 0; i < list.count; ++i) {
    const AlignBox<Real> box = align_box<Real>(problem, list.boxes[i]);
    const AlignLevel& level = problem.levels[box.level];
    const BoxTaps<Real> taps(regions, list, i);
    const Columns<Real> columns(taps, regions.bins_x, channels, space);
    for (int64_t c = 0; c < regions.channels; c += channels) {
      const Plane<Source> plane{
          static_cast<const Source*>(level.data) + regions.offset(box.image, level.map.cells(), c),
          level.map.width * channels, level.map.cells() * channels};
      T* const pooled =
          static_cast<T*>(problem.pooled) + regions.offset(list.boxes[i], regions.bins(), c);
      for (int32_t first = 0; first < regions.bins_y; first += run) {
        const int32_t rows = lesser(run, regions.bins_y - first);
        for (int32_t row = 0; row < rows; ++row) {
          columns.template add_up<N>(plane, taps.y(first + row));
          columns.template write_bins<N>(fill_value<Real>(box.kind), bins + row * row_length);
        }
        store_run(bins, rows * row_length, pooled + first * row_length, bypass_cache);
      }
    }
  }
  finish_streams();
}

}  // namespace

void align_rows(const AlignProblem& problem, const TapList& list, bool bypass_cache,
                Workspace& space) {
  const Regions& regions = problem.regions;
  with_built_elements(problem, [&](auto type, auto source) {
    using T = decltype(type);
    with_covering_vectors<RealOf<T>>(regions.channels_last ? regions.channels : 1, [&](auto lanes) {
      align_boxes<T, decltype(source), lanes.value>(problem, list, bypass_cache, space);
    });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
