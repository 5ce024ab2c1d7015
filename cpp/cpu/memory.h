// Scratch space, and the first touch of large results.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

#include "cpu/team.h"

namespace roipool::cpu {

// One uninitialised, cache-aligned block for each thread of a team.
class Scratch {
 public:
  Scratch(const Team& team, int64_t bytes);

  std::byte* of(int thread) const { return blocks_[thread].get(); }

 private:
  struct Free {
    void operator()(std::byte* block) const { std::free(block); }
  };
  std::vector<std::unique_ptr<std::byte, Free>> blocks_;
};

// Maps the pages of a large result before it is written, which otherwise takes longer than the
// kernel. Returns whether it is so large that writes should bypass the cache.
bool prepare_result(const Team& team, void* data, int64_t bytes);

}  // namespace roipool::cpu
