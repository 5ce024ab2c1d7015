#include "cpu/runtime/workspaces.h"

#include <array>
#include <atomic>

namespace roipool::cpu {
namespace {

// One place for each thread number. A call that finds its place empty makes a new workspace.
std::array<std::atomic<Workspace*>, kThreadLimit> kept{};

}  // namespace

Workspaces::Workspaces(const Team& team) : spaces_(team.size()) {
  for (size_t thread = 0; thread < spaces_.size(); ++thread) {
    spaces_[thread].reset(kept[thread].exchange(nullptr));
    if (!spaces_[thread]) spaces_[thread] = std::make_unique<Workspace>();
  }
}

Workspaces::~Workspaces() {
  for (size_t thread = 0; thread < spaces_.size(); ++thread) {
    std::unique_ptr<Workspace>& space = spaces_[thread];
    if (space->bytes() <= tuning().kept_bytes) space.reset(kept[thread].exchange(space.release()));
  }
}

}  // namespace roipool::cpu
