// Hands out indices by falling score, and sorts only a little more than is taken.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/planning/radix_sort.h"
#include "cpu/selection/nms.h"

namespace roipool::cpu {

// NaN ranks first, and equal scores go by index. Only what is about to be taken is copied.
template <class Real, class TakesPart>
class Ranking {
 public:
  using Key = RankKey<Real>;

  // `expected` is a guess at how many will be taken in all.
  Ranking(const Real* scores, int64_t count, int64_t expected, TakesPart takes_part)
      : scores_(scores),
        takes_part_(takes_part),
        count_(count),
        wanted_(std::max<int64_t>(expected, 1)) {}

  // Leaves out NaN, and scores that are `threshold` or less.
  void only_above(Real threshold) {
    bound_ = 1;
    if (threshold == threshold) limit_ = rank_key<Real>(threshold);
  }

  // The next index, or -1.
  int32_t next() {
    for (; taken_ == sorted_.size(); wanted_ *= 2) {
      if (bound_ == limit_) return -1;
      if (const Key bound = estimate_bound(); bound > bound_) sort_up_to(bound);
    }
    return sorted_[taken_++].index;
  }

 private:
  // A key that about `wanted_` keys are below, going by a sample.
  Key estimate_bound() const {
    if (2 * wanted_ >= count_ || count_ < 1024) return limit_;
    // Enough for a few of the wanted ones to be in it, unless that takes as long as a pass.
    const int64_t size =
        std::clamp(8 * count_ / wanted_, int64_t{251}, std::max<int64_t>(count_ / 256, 251));
    std::vector<Key> sample(size);
    for (int64_t i = 0; i < size; ++i) {
      // The golden ratio spreads them evenly, and over all columns of any table.
      const auto index =
          static_cast<int32_t>(static_cast<uint32_t>(i * 0x9E3779B9U) * count_ >> 32);
      sample[i] = takes_part_(index) ? rank_key<Real>(scores_[index]) : limit_;
    }
    const auto quantile = sample.begin() + 5 * wanted_ * size / (4 * count_) + 2;
    std::nth_element(sample.begin(), quantile, sample.end());
    return std::min<Key>(*quantile, limit_ - 1) + 1;
  }

  void sort_up_to(Key bound) {
    constexpr int64_t kRun = 2048;
    sorted_.clear();
    for (int64_t first = 0; first < count_; first += kRun) {
      Ranked<Real> list[kRun];
      const Range run{static_cast<int32_t>(first),
                      static_cast<int32_t>(std::min(first + kRun, count_))};
      const int listed = list_keys_kernel<Real>()(scores_, run, bound_, bound, list);
      int chosen = 0;
      for (int i = 0; i < listed; chosen += takes_part_(list[i++].index)) list[chosen] = list[i];
      sorted_.insert(sorted_.end(), list, list + chosen);
    }
    radix_sort(sorted_, spare_, [](const Ranked<Real>& entry) { return entry.key; });
    taken_ = 0;
    bound_ = bound;
  }

  const Real* scores_;
  TakesPart takes_part_;
  int64_t count_, wanted_;
  std::vector<Ranked<Real>> sorted_, spare_;
  size_t taken_ = 0;
  Key bound_ = 0;  // all keys below it have been sorted
  Key limit_ = std::numeric_limits<Key>::max();
};

}  // namespace roipool::cpu
