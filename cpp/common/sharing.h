// An operand that the entries of a batch share: some of its leading axes have length 1.
#pragma once

#include "common/portable.h"

namespace roipool {

struct Sharing {
  int rank;
  const int64_t* batch_lengths;
  const int64_t* own_lengths;

  // How many entries the operand has.
  int64_t entries() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= own_lengths[axis];
    return count;
  }

  // The operand's entry that goes with an entry of the batch.
  int64_t entry_for(int64_t batch_entry) const {
    int64_t entry = 0;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      entry += batch_entry % own_lengths[axis] * stride;
      batch_entry /= batch_lengths[axis];
      stride *= own_lengths[axis];
    }
    return entry;
  }
};

}  // namespace roipool
