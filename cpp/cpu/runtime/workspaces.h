// A workspace for each thread of a call. Small workspaces are kept for later calls: mapping their
// pages anew can take as long as the kernel.
#pragma once

#include <memory>
#include <vector>

#include "cpu/runtime/memory.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {

class Workspaces {
 public:
  explicit Workspaces(const Team& team);
  ~Workspaces();
  Workspaces(const Workspaces&) = delete;
  Workspaces& operator=(const Workspaces&) = delete;

  Workspace& operator[](int thread) const { return *spaces_[thread]; }

 private:
  std::vector<std::unique_ptr<Workspace>> spaces_;
};

}  // namespace roipool::cpu
