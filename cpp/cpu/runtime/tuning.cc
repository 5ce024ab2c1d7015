#include "cpu/runtime/tuning.h"

namespace roipool::cpu {
namespace {
Tuning current;
}

const Tuning& tuning() { return current; }

void override_tuning(int threads, int access, int64_t tile_bytes) {
  current = {};
  current.forced_threads = threads;
  current.forced_access = access;
  if (threads != 0) current.pairs_that_repay_helpers = 0;
  if (tile_bytes == 0) return;
  current.tile_bytes = tile_bytes;
  current.still_tile_bytes = tile_bytes / 4;
  current.sum_bytes = tile_bytes / 2;
  current.boxes_that_repay_a_grid = 4;
  current.boxes_in_a_cell = 1;
  current.most_cells_for_a_box = 6;
  current.cell_bytes_to_sort_points = 0;
  current.steps_that_repay_sorting = 0;
  current.large_result_bytes = 1;
  current.kept_bytes = 0;  // scratch of the exact size, so that sanitizers see an overrun
}

}  // namespace roipool::cpu
