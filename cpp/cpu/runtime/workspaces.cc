#include "cpu/runtime/workspaces.h"

#include <array>
#include <atomic>

namespace roipool::cpu {
namespace {

// The workspaces kept between calls, with one place for each thread number. A call that finds its
// place empty makes a new workspace.
std::array<std::atomic<Workspace*>, kThreadLimit> kept{};
std::atomic<int64_t> kept_total{0};

std::unique_ptr<Workspace> exchange_kept(size_t thread, std::unique_ptr<Workspace> space) {
  space.reset(kept[thread].exchange(space.release()));
  if (space) kept_total -= space->bytes();
  return space;
}

}  // namespace

Workspaces::Workspaces(const Team& team) : spaces_(team.size()) {
  for (size_t thread = 0; thread < spaces_.size(); ++thread) {
    spaces_[thread] = exchange_kept(thread, nullptr);
    if (!spaces_[thread]) spaces_[thread] = std::make_unique<Workspace>();
  }
}

Workspaces::~Workspaces() {
  for (size_t thread = 0; thread < spaces_.size(); ++thread) {
    const int64_t bytes = spaces_[thread]->bytes();
    const int64_t total = kept_total += bytes;
    if (total <= tuning().kept_bytes_in_all && bytes <= tuning().kept_bytes) {
      exchange_kept(thread, std::move(spaces_[thread]));
    } else {
      kept_total -= bytes;
    }
  }
}

}  // namespace roipool::cpu
