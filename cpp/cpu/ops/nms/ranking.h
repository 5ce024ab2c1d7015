// Hands out indices by falling score, and sorts only a little more than is taken.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/planning/radix_sort.h"

namespace roipool::cpu {

template <class Real>
class Ranking {
 public:
  explicit Ranking(int64_t count) : keys_(count, kAbsent) {}

  // NaN ranks first, and equal scores by index. An index that is never entered is never given.
  void enter(int64_t index, Real score) {
    const auto bits = bit_cast<Key>(score);
    const Key magnitude = bits & ~kSign;
    const Key key = (bits & kSign) != 0 ? kSign + magnitude : kSign - magnitude;
    keys_[index] = score == score ? key : 0;
  }

  // The next index, or -1. `expected` is a guess at how many will be taken in all.
  int32_t next(int64_t expected) {
    while (taken_ == sorted_.size()) {
      if (bound_ == kAbsent) return -1;
      sort_more(std::max(expected, 2 * wanted_));
    }
    return sorted_[taken_++].index;
  }

 private:
  using Key = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  static constexpr Key kAbsent = std::numeric_limits<Key>::max();
  static constexpr Key kSign = kAbsent / 2 + 1;

  struct Entry {
    Key key;
    int32_t index;
  };

  // A key that about `wanted` keys are below, going by a sample.
  Key estimate_bound(int64_t wanted) const {
    constexpr int64_t kSampleSize = 251;
    const auto count = static_cast<int64_t>(keys_.size());
    if (2 * wanted >= count || count < 4 * kSampleSize) return kAbsent;
    Key sample[kSampleSize];
    for (int64_t i = 0; i < kSampleSize; ++i) sample[i] = keys_[i * count / kSampleSize];
    Key* const quantile = sample + 5 * wanted * kSampleSize / (4 * count) + 2;
    std::nth_element(sample, quantile, sample + kSampleSize);
    return std::min<Key>(*quantile, kAbsent - 1) + 1;
  }

  void sort_more(int64_t wanted) {
    const Key low = bound_;
    wanted_ = std::max<int64_t>(wanted, 1);
    bound_ = std::max(low, estimate_bound(wanted_));
    const auto is_next = [low, span = bound_ - low](Key key) { return key - low < span; };
    // With one spare entry, the copy needs no branch.
    sorted_.resize(std::count_if(keys_.begin(), keys_.end(), is_next) + 1);
    size_t count = 0;
    for (size_t index = 0; index < keys_.size(); ++index) {
      sorted_[count] = {keys_[index], static_cast<int32_t>(index)};
      count += is_next(keys_[index]);
    }
    sorted_.pop_back();
    radix_sort(sorted_, spare_, [](const Entry& entry) { return entry.key; });
    taken_ = 0;
  }

  std::vector<Key> keys_;
  std::vector<Entry> sorted_, spare_;
  size_t taken_ = 0;
  int64_t wanted_ = 0;
  Key bound_ = 0;  // all keys below it have been sorted
};

}  // namespace roipool::cpu
