// The boxes that suppression has kept in one group, and a grid that finds those near a candidate.
//
// Two boxes whose IoU is above t share more than t of the width and of the height of each. So they
// still meet if fractions that add up to t are cut from both ends of their sides; call what is left
// a box's core. A candidate gives up as much as it can, which from t = 0.5 on leaves its centre. A
// kept box gives up the rest, and is listed in every cell of a coarse grid that its core touches.
// A candidate is then tested only against the cells under its own core. That changes no result.
//
// The grid has no edge. Its cells are counted row by row, and wrap around a table of fixed length.
// So boxes far from the others spread over the table too.
//
// A kept box that would touch many cells is not listed in them. Such large boxes are kept apart, as
// a set of the same kind, which gets a coarser grid of its own when they are many.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <vector>

#include "common/boxes/rotated_iou.h"
#include "common/regions.h"
#include "common/selection/merge.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/tuning.h"
#include "cpu/selection/nms.h"

namespace roipool::cpu {

template <class Real>
struct Core {
  Real low[2], high[2];  // x, y
};

enum class Role : std::uint8_t { kCandidate, kKept };

// Both kinds of core are a little larger than they must be, which covers rounding.
template <class Real>
Core<Real> core_of(const Box<Real>& box, Role role, OverlapRule<Real> rule) {
  const Real both = lesser(rule.threshold, Real{1});
  const Real of_candidate = lesser(both, Real{0.5});
  const Real cut = Real{0.99} * (role == Role::kKept ? both - of_candidate : of_candidate);
  const Real x = cut * (box.x2 - box.x1 + rule.border);
  const Real y = cut * (box.y2 - box.y1 + rule.border);
  return {{box.x1 + x, box.y1 + y}, {box.x2 + rule.border - x, box.y2 + rule.border - y}};
}

// A small box may lie at the very edge of one that suppresses it, so then nothing can be cut.
template <class Real>
Core<Real> core_of(const NumberedBox<Real>& box, Role role, MergeRule<Real> rule) {
  return core_of<Real>(box, role, OverlapRule<Real>{rule.over_smaller ? 0 : rule.threshold, 0});
}

// The part that two tiles share may be a sliver of either box, so nothing can be cut.
template <class Real>
Core<Real> core_of(const TiledBox<Real>& box, Role /*role*/, TileRule<Real> /*rule*/) {
  return {{box.x1, box.y1}, {box.x2, box.y2}};
}

// Nothing can be cut from the upright box around a rotated one.
template <class Real>
Core<Real> core_of(const RotatedBox<Real>& box, Role /*role*/, RotatedRule<Real> /*rule*/) {
  const Real x = Real{1.01} * box.reach_x;
  const Real y = Real{1.01} * box.reach_y;
  return {{box.x - x, box.y - y}, {box.x + x, box.y + y}};
}

template <class Rule>
class BoxList {
 public:
  int64_t size() const { return size_; }

  ShapeOf<Rule> operator[](int64_t index) const {
    return blocks_[index / kBlockSize].get(index % kBlockSize);
  }

  // Looks at the boxes from the `first`th on, and perhaps at a few before it.
  bool suppress(const ShapeOf<Rule>& box, int64_t first, Rule rule) const {
    return first < size_ && suppresses_kernel<Rule>()(blocks_ + first / kBlockSize,
                                                      blocks_ + block_count(), box, rule);
  }

  // A place, or `size()` if there is none.
  int64_t first_suppressor(const ShapeOf<Rule>& box, Rule rule) const {
    return first_suppressor_kernel<Rule>()(blocks_, size_, box, rule);
  }

  // Fetches the fields that every test reads.
  ROIPOOL_INLINE void prefetch() const {
    for (int64_t block = 0; block < lesser<int64_t>(block_count(), 4); ++block) {
      for (int field = 0; field < 5; ++field) __builtin_prefetch(blocks_[block].fields[field]);
    }
  }

  // The list moves to twice the room whenever its blocks number a power of two, and are full.
  void add(const ShapeOf<Rule>& box, Arena& arena) {
    if (const int64_t full = size_ / kBlockSize; size_ % kBlockSize == 0) {
      if ((full & (full - 1)) == 0) {
        void* const room = arena.allocate(greater<int64_t>(2 * full, 1) * kBlockBytes);
        blocks_ = std::uninitialized_copy_n(blocks_, full, static_cast<Block*>(room)) - full;
      }
      new (blocks_ + full) Block;
    }
    blocks_[size_ / kBlockSize].put(size_ % kBlockSize, box);
    ++size_;
  }

 private:
  using Block = BoxBlock<Rule>;
  static constexpr int64_t kBlockBytes = sizeof(Block);

  int64_t block_count() const { return ceil_div(size_, kBlockSize); }

  Block* blocks_ = nullptr;
  int64_t size_ = 0;
};

// One axis of a grid.
struct GridAxis {
  double start, cells_per_unit;
  int32_t cells;  // across most of the cores

  // Its cells are no smaller than a typical core. Nor are they so large that one could hold very
  // many, however far apart the cores lie.
  template <class Real>
  static GridAxis over(const std::vector<Core<Real>>& cores, int axis, double most_cells) {
    std::vector<double> centres, sides;
    for (const Core<Real>& core : cores) {
      const double side = static_cast<double>(core.high[axis]) - core.low[axis];
      if (!is_finite(side) || side <= 0) continue;
      centres.push_back(core.low[axis] + side / 2);
      sides.push_back(side);
    }
    if (sides.empty()) return {0, 0, 1};
    const double start = quantile(centres, 0.02);
    const double length = quantile(centres, 0.98) - start;
    const double typical = quantile(sides, 0.6);
    const double widest =
        greater(tuning().most_cores_across_a_cell * typical, quantile(sides, 0.9));
    const double width = clip(length / most_cells, typical, widest);
    return {start, 1 / width, static_cast<int32_t>(lesser(length / width + 1, most_cells))};
  }

  static double quantile(std::vector<double>& values, double part) {
    const auto place =
        values.begin() + static_cast<int64_t>(part * static_cast<double>(values.size()));
    std::nth_element(values.begin(), place, values.end());
    return *place;
  }

  Range cells_under(double low, double high) const { return {cell_of(low), cell_of(high) + 1}; }

  // Never falls as the place rises. NaN gives 0.
  int32_t cell_of(double place) const {
    constexpr double kMiddle = 1 << 29;
    return static_cast<int32_t>(
        lesser(greater(0.0, (place - start) * cells_per_unit + kMiddle), 2 * kMiddle));
  }
};

template <class Rule>
class KeptBoxes;

template <class Rule>
class BoxGrid {
 public:
  // `depth` is how many finer grids there are.
  BoxGrid(const BoxList<Rule>& boxes, int64_t cells, int depth, Arena& arena, Rule rule)
      : arena_(arena), depth_(depth) {
    constexpr int64_t kSample = 128;
    std::vector<Core<typename Rule::Real>> cores;
    for (int64_t i = 0; i < boxes.size(); i += ceil_div(boxes.size(), kSample)) {
      cores.push_back(core_of(boxes[i], Role::kKept, rule));
    }
    const auto most = static_cast<double>(cells);
    y_ = GridAxis::over(cores, 1, std::sqrt(most));
    x_ = GridAxis::over(cores, 0, most / y_.cells);
    size_t length = 1;
    while (length < static_cast<size_t>(y_.cells) * x_.cells) length *= 2;
    cells_.resize(length);
    for (int64_t i = 0; i < boxes.size(); ++i) add(boxes[i], rule);
  }

  void add(const ShapeOf<Rule>& box, Rule rule) {
    const Window window = window_of(box, Role::kKept, rule);
    if (window.cells() > tuning().most_cells_for_a_box) {
      if (!large_) large_ = std::make_unique<KeptBoxes<Rule>>(arena_, depth_ + 1);
      return large_->add(box, rule);
    }
    for (int32_t y = window.y.begin; y < window.y.end; ++y) {
      for (int32_t x = window.x.begin; x < window.x.end; ++x) {
        BoxList<Rule>& cell = cells_[place_of(y, x)];
        cell.add(box, arena_);
        fullest_ = std::max(fullest_, cell.size());
      }
    }
  }

  // About how many boxes a candidate meets.
  int64_t typical_pairs() const { return (large_ ? large_->cost() : 0) + fullest_ / 4; }

  // Returns false, and visits nothing, if the box touches more than `most_cells`.
  template <class Visit>
  bool visit_near(const ShapeOf<Rule>& box, int64_t most_cells, Rule rule,
                  const Visit& visit) const {
    const Window window = window_of(box, Role::kCandidate, rule);
    if (window.cells() > most_cells) return false;
    for (int32_t y = window.y.begin; y < window.y.end; ++y) {
      for (int32_t x = window.x.begin; x < window.x.end; ++x) visit(cells_[place_of(y, x)]);
    }
    return true;
  }

  // The boxes that are in no cell, or null.
  const KeptBoxes<Rule>* large() const { return large_.get(); }

 private:
  // Rows have an odd length, so that a column too wraps around the whole table.
  size_t place_of(int64_t y, int64_t x) const {
    return (y * (x_.cells | 1) + x) & (cells_.size() - 1);
  }

  Window window_of(const ShapeOf<Rule>& box, Role role, Rule rule) const {
    const auto core = core_of(box, role, rule);
    return {y_.cells_under(core.low[1], core.high[1]), x_.cells_under(core.low[0], core.high[0])};
  }

  GridAxis y_{}, x_{};
  std::vector<BoxList<Rule>> cells_;
  std::unique_ptr<KeptBoxes<Rule>> large_;
  Arena& arena_;
  int depth_;
  int64_t fullest_ = 0;
};

template <class Rule>
class KeptBoxes {
 public:
  explicit KeptBoxes(Arena& arena, int depth = 0) : arena_(arena), depth_(depth) {}

  int64_t size() const { return all_.size(); }

  // The cost of a test, in pairs. Rotated boxes spend most of it on the exact IoU of near pairs,
  // which a grid does not save.
  int64_t cost() const { return grid_ && Rule::kNumbers == 4 ? grid_->typical_pairs() : size(); }

  // Visits lists that between them hold every box that may suppress this one. Each is in the order
  // in which its boxes were kept.
  template <class Visit>
  void visit_near(const ShapeOf<Rule>& box, Rule rule, const Visit& visit) const {
    for (const KeptBoxes* set = this; set != nullptr; set = set->grid_->large()) {
      // Going through a cell takes about as long as going through a block of the whole list.
      const int64_t most_cells = set->size() / kBlockSize;
      if (!set->grid_ || !set->grid_->visit_near(box, most_cells, rule, visit)) {
        return visit(set->all_);
      }
    }
  }

  // Candidates come by score, and so from anywhere. Once the cells outgrow the cache, it pays to
  // ask for a candidate's cells some turns before its test.
  ROIPOOL_INLINE void prefetch_near(const ShapeOf<Rule>& box, Rule rule) const {
    if (size() < tuning().boxes_that_repay_prefetching) return;
    visit_near(box, rule, [](const BoxList<Rule>& list) {
      list.prefetch();
      asm volatile("");  // or GCC would delete the visit, which only prefetches
    });
  }

  bool suppress(const ShapeOf<Rule>& box, Rule rule) const {
    bool is_suppressed = false;
    visit_near(box, rule, [&](const BoxList<Rule>& list) {
      is_suppressed = is_suppressed || list.suppress(box, 0, rule);
    });
    return is_suppressed;
  }

  // Like `suppress`, but skips the kept boxes before `first`, which were already tested.
  bool suppress_from(int64_t first, const ShapeOf<Rule>& box, Rule rule) const {
    return all_.suppress(box, first, rule);
  }

  // The grid is laid out anew, and finer, each time that the boxes have grown by a factor.
  void add(const ShapeOf<Rule>& box, Rule rule) {
    all_.add(box, arena_);
    if (size() == next_layout_ && depth_ < tuning().most_grids) {
      next_layout_ *= tuning().grid_growth;
      grid_.emplace(all_, next_layout_ / tuning().boxes_in_a_cell, depth_, arena_, rule);
    } else if (grid_) {
      grid_->add(box, rule);
    }
  }

 private:
  BoxList<Rule> all_;
  std::optional<BoxGrid<Rule>> grid_;
  Arena& arena_;
  int depth_;
  int64_t next_layout_ = tuning().boxes_that_repay_a_grid;
};

}  // namespace roipool::cpu
