// Settings that tests change, so that small inputs reach every path. Zero means "decide".
#pragma once

#include <atomic>

#include "common/portable.h"

namespace roipool::cpu {

struct Overrides {
  std::atomic<int> threads{0};
  std::atomic<int> access{0};  // an Access
  std::atomic<int64_t> tile_bytes{0};
};

Overrides& overrides();

}  // namespace roipool::cpu
