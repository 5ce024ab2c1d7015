#include "blocks.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#include "fiber.h"

// From shared_memory.ld.
extern "C" uint64_t shared_memory_begin[], shared_memory_end[];

namespace on_host {
namespace {

constexpr int kMaxThreads = 1024;

enum class Waits : uint8_t { kNothing, kWarp, kBlock, kDone };

// Shared memory is static, so there is one grid at a time.
std::mutex grid_mutex;
std::atomic<unsigned> schedule{1};
// NOLINTNEXTLINE(bugprone-random-generator-seed,bugprone-throwing-static-initialization)
std::minstd_rand random;  // each grid seeds it
const std::function<void()>* current_kernel;

Fiber fibers[kMaxThreads];
Waits waits[kMaxThreads];
uint64_t offers[kMaxThreads], exchanged[kMaxThreads];
int block_count;

std::map<void*, std::vector<unsigned long long>> published;
size_t values_seen;

void require(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "CUDA on the host: %s\n", complaint);
  std::abort();
}

void wait(Waits scope, uint64_t offer) {
  waits[threadIdx.x] = scope;
  offers[threadIdx.x] = offer;
  Fiber::suspend();
}

// This also writes AddressSanitizer's gaps between the variables, and so must not become a memset.
__attribute__((no_sanitize("address", "undefined"))) void spoil_shared_memory() {
  for (volatile uint64_t* word = shared_memory_begin; word != shared_memory_end; ++word) {
    *word = ~uint64_t{0} / 0xFF * kGarbage;
  }
}

void thread_main() {
  while (true) {
    (*current_kernel)();
    wait(Waits::kDone, 0);
  }
}

// Up to its next barrier or its end.
void run_warp(int first, bool reversed) {
  while (true) {
    for (int lane = 0; lane < 32; ++lane) {
      threadIdx.x = first + (reversed ? 31 - lane : lane);
      if (waits[threadIdx.x] == Waits::kNothing) fibers[threadIdx.x].resume(thread_main);
    }
    const auto voters = std::count(waits + first, waits + first + 32, Waits::kWarp);
    if (voters == 0) return;
    require(voters == 32, "a vote or shuffle lacks some lanes of its warp");
    std::copy_n(offers + first, 32, exchanged + first);
    std::fill_n(waits + first, 32, Waits::kNothing);
  }
}

// Each warp runs as far ahead as it may, so that a missing barrier shows.
void run_block(int threads, bool reversed) {
  values_seen = 0;
  while (true) {
    std::fill_n(waits, threads, Waits::kNothing);
    for (int first = 0; first < threads; first += 32) {
      run_warp(reversed ? threads - 32 - first : first, reversed);
    }
    const auto waiting = std::count(waits, waits + threads, Waits::kBlock);
    if (waiting == 0) return;
    require(waiting == threads, "some threads left before a barrier");
    block_count = static_cast<int>(std::count(offers, offers + threads, 1));
  }
}

}  // namespace

std::map<std::string, bool>& kernels() {
  static std::map<std::string, bool> all;
  return all;
}

void set_schedule(unsigned seed) { schedule = seed; }

void run_grid(dim3 grid, int threads, const std::function<void()>& kernel) {
  require(threads <= kMaxThreads && threads % 32 == 0, "a block is not 1 to 32 whole warps");
  require(grid.y <= 65535 && grid.z <= 65535, "the grid is too large");
  const std::lock_guard lock(grid_mutex);
  current_kernel = &kernel;
  gridDim = grid;
  published.clear();
  spoil_shared_memory();
  random.seed(schedule);
  std::vector<int64_t> order(int64_t{grid.x} * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  for (const int64_t block : order) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    run_block(threads, schedule % 2 == 1);
  }
}

int meet_block(bool holds) {
  wait(Waits::kBlock, holds);
  return block_count;
}

const uint64_t* meet_warp(uint64_t offer) {
  wait(Waits::kWarp, offer);
  return exchanged + threadIdx.x / 32 * 32;
}

unsigned long long observe(unsigned long long* word) {
  const auto& values = published[word];
  values_seen = std::min<size_t>(values_seen + random() % 3, values.size());
  return values_seen == 0 ? *word : values[values_seen - 1];
}

void publish(unsigned long long* word, unsigned long long value) {
  published[word].push_back(value);
}

}  // namespace on_host
