#include "cpu/runtime/tuning.h"

namespace roipool::cpu {

Overrides& overrides() {
  static Overrides instance;
  return instance;
}

}  // namespace roipool::cpu
