#include "cpu/runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "cpu/runtime/team.h"
#include "cpu/runtime/tuning.h"

namespace roipool::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

int64_t bytes_to_huge_page(const void* data) {
  return static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(data) % kHugePage);
}

}  // namespace

void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  const int64_t head = bytes_to_huge_page(data);
  const int64_t pages = (bytes - head) / kHugePage;
  if (pages > 0) madvise(static_cast<std::byte*>(data) + head, pages * kHugePage, MADV_HUGEPAGE);
#endif
}

Scratch::Scratch() = default;

Scratch::~Scratch() { std::free(block_); }

void* Scratch::reserve_bytes(int64_t bytes) {
  if (block_ != nullptr && bytes <= size_) return block_;
  const int64_t alignment = bytes > kHugePage / 4 ? kHugePage : kCacheLine;
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), alignment);
  std::free(block_);
  size_ = 0;
  block_ = std::aligned_alloc(alignment, size);
  if (block_ == nullptr) throw std::bad_alloc();
  size_ = size;
  ask_for_huge_pages(block_, size);
  return block_;
}

void* Arena::allocate(int64_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (end_ - next_ < bytes) {
    const int64_t doubled = chunks_.empty() ? 1 << 14 : 2 * chunks_.front().bytes();
    Scratch& chunk = chunks_.emplace_front();
    next_ = chunk.reserve<char>(std::max(bytes, std::min(doubled, 4 * kHugePage)));
    end_ = next_ + chunk.bytes();
  }
  next_ += bytes;
  return next_ - bytes;
}

bool prepare_result(const Team& team, void* data, int64_t bytes) {
  if (bytes < tuning().large_result_bytes) return false;
  auto* const start = static_cast<std::byte*>(data);
  ask_for_huge_pages(start, bytes);
  // Each huge page is touched by one thread only: two threads that fault on the same page both
  // clear it.
  const int64_t before = (kHugePage - bytes_to_huge_page(data)) % kHugePage;
  team.run(ceil_div(before + bytes, kHugePage), [&](int64_t page, int /*thread*/) {
    start[std::max<int64_t>(page * kHugePage - before, 0)] = std::byte{0};
  });
  return true;
}

}  // namespace roipool::cpu
