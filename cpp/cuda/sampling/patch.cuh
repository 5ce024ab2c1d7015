// A patch of one upright box's bins, whose taps a block keeps in shared memory.
#pragma once

#include "common/workspaces.h"
#include "cuda/sampling/packets.cuh"

namespace roipool::cuda {

static_assert(2 * kPatchBins == 32, "half a warp lists the taps of each axis");
constexpr int kCachedTaps = 16;

struct Patch {
  int top, left, height, width;

  static int64_t count(const Regions& regions) {
    return ceil_div(regions.bins_y, kPatchBins) * ceil_div(regions.bins_x, kPatchBins);
  }

  __device__ __forceinline__ static Patch at(const Regions& regions, unsigned index) {
    const int across = (regions.bins_x + kPatchBins - 1) / kPatchBins;
    const auto top = static_cast<int>(index / across * kPatchBins);
    const auto left = static_cast<int>(index % across * kPatchBins);
    return {top, left, min(kPatchBins, regions.bins_y - top),
            min(kPatchBins, regions.bins_x - left)};
  }
};

// The taps of a patch's bins along one axis. The odd row length spreads the bins over the banks of
// shared memory.
template <class Weight>
struct PatchTaps {
  int32_t cells[kPatchBins][kCachedTaps + 1];
  Weight weights[kPatchBins][kCachedTaps + 1];
  int32_t counts[kPatchBins];
};

// Lists a patch's taps. The block's first warp must call this, with a lane for each bin of each
// axis. `taps[0]` gets the taps down, each as the first cell of its row, and `taps[1]` gets the
// taps across. Returns whether this lane's bin has more taps than the list holds.
template <class Box, class Weight>
__device__ __forceinline__ bool list_taps(const Box& box, const Patch& patch,
                                          PatchTaps<Weight> (&taps)[2]) {
  const bool is_x = threadIdx.x >= kPatchBins;
  const auto bin = static_cast<int>(threadIdx.x % kPatchBins);
  int count = 0;
  if (bin < (is_x ? patch.width : patch.height)) {
    const auto axis = is_x ? box.x : box.y;
    axis.for_taps((is_x ? patch.left : patch.top) + bin, {0, axis.length}, [&](Tap<Weight> tap) {
      if (count < kCachedTaps) {
        taps[is_x].cells[bin][count] = is_x ? tap.cell : tap.cell * box.x.length;
        taps[is_x].weights[bin][count] = tap.weight;
      }
      ++count;
    });
  }
  taps[is_x].counts[bin] = count;
  return count > kCachedTaps;
}

}  // namespace roipool::cuda
