// Scratch space, and the first touch of large results.
#pragma once

#include <forward_list>

#include "common/portable.h"

namespace roipool::cpu {

// An uninitialised, cache-aligned block that grows on demand. Its allocation is out of line, so
// that the SIMD kernels can use the class without compiling copies of their own.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ROIPOOL_INLINE int64_t bytes() const { return size_; }

  // Growing loses the contents.
  void* reserve_bytes(int64_t bytes);

  template <class T>
  ROIPOOL_INLINE T* reserve(int64_t count) {
    return static_cast<T*>(reserve_bytes(count * static_cast<int64_t>(sizeof(T))));
  }

 private:
  void* block_ = nullptr;
  int64_t size_ = 0;
};

// Many small, cache-aligned blocks that are freed all at once. The blocks are cut from a few large
// chunks, which get huge pages: reading at random from small pages is twice as slow.
class Arena {
 public:
  void* allocate(int64_t bytes);

 private:
  std::forward_list<Scratch> chunks_;
  char *next_ = nullptr, *end_ = nullptr;
};

// What a thread keeps from job to job.
struct Workspace {
  Scratch tile, values, positions, columns, bands, transposed;

  ROIPOOL_INLINE int64_t bytes() const {
    return tile.bytes() + values.bytes() + positions.bytes() + columns.bytes() + bands.bytes() +
           transposed.bytes();
  }
};

// This only advises the system. Where the advice is refused or unknown, the memory keeps small
// pages.
void ask_for_huge_pages(void* data, int64_t bytes);

class Team;

// Maps the pages of a large result before the kernel writes it, as the page faults would otherwise
// take longer than the kernel. Returns whether the result is so large that writes should bypass the
// cache.
bool prepare_result(const Team& team, void* data, int64_t bytes);

}  // namespace roipool::cpu
