// Runs a grid on the CPU: its blocks one after another, and each thread of a block as a fiber.
// This checks indexing, barriers and arithmetic. It says nothing of speed or of a GPU's memory
// model.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(int64_t x = 1, int64_t y = 1, int64_t z = 1) noexcept : x(x), y(y), z(z) {}
};

inline dim3 threadIdx, blockIdx, gridDim;

namespace on_host {

// Seeds the order of blocks. An odd seed also reverses that of warps and lanes.
void set_schedule(unsigned seed);

// What results and shared memory hold before a kernel writes them: as numbers, huge ones.
constexpr unsigned char kGarbage = 0x7B;

// Whether each kernel has been launched, by its name.
std::map<std::string, bool>& kernels();

// Shared memory starts as garbage, and each later block finds what the one before it left.
void run_grid(dim3 grid, int threads, const std::function<void()>& kernel);

// Waits for the whole block, and returns for how many of its threads `holds` is true.
int meet_block(bool holds);

// Waits for the whole warp, and returns what each of its lanes offered.
const uint64_t* meet_warp(uint64_t offer);

// A block sees a word's earlier values go by, as if the blocks before it were still running.
unsigned long long observe(unsigned long long* word);
void publish(unsigned long long* word, unsigned long long value);

// The kernels that this thread's call has loaded.
inline std::set<const char*>& loaded() {
  thread_local std::set<const char*> names;
  return names;
}

}  // namespace on_host
