#include "cpu/runtime/workers.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <future>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include "cpu/runtime/tuning.h"

#ifdef _OPENMP
#include <omp.h>
#elif defined(__linux__)
#include <sched.h>
#endif

namespace roipool::cpu {
namespace {

std::atomic<int64_t> worker_tasks{0};

struct Loop {
  const Task& task;
  int64_t count;
  int seats;
  std::fenv_t mode{};
  int joined = 0;
  std::atomic<int64_t> next{0};
  std::atomic<int> working{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};

  void work(int thread) noexcept {
    int64_t done = 0;
    try {
      for (int64_t index = next++; index < count; index = next++, ++done) task(index, thread);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    if (thread != 0) worker_tasks += done;
  }
};

// Spins briefly until the condition holds, and returns whether it did. The spin bridges the gap
// between two loops of one call, which is shorter than falling asleep and waking.
template <class Condition>
bool soon(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

struct NoThreads : std::bad_alloc {
  const char* what() const noexcept override {
    return "could not start its threads: lower OMP_NUM_THREADS or OMP_STACKSIZE, or raise the "
           "process's limits";
  }
};

// The size of the stack that OpenMP will give a thread, or 0 for the system's default.
size_t stack_bytes() {
  const char* setting = std::getenv("OMP_STACKSIZE");
  if (setting == nullptr) setting = std::getenv("GOMP_STACKSIZE");
  if (setting == nullptr) return 0;
  char* rest = nullptr;
  const size_t size = std::strtoull(setting, &rest, 10);
  const auto letter = static_cast<char>(std::tolower(rest[std::strspn(rest, " \t")]));
  const size_t unit = std::string_view("bkmg").find(letter);
  return size << 10 * (unit == std::string_view::npos ? 1 : unit);
}

// GNU's OpenMP ends the process if it cannot start a thread, so this first tries to start the same
// number of plain threads.
bool can_start_threads(int count) {
  // A thread's first allocation reserves a heap. Allocating here makes the calling thread reserve
  // its heap before the trial, and not after.
  std::vector<pthread_t> threads(count + 1);
  std::mutex gate;
  const auto pass = [](void* mutex) -> void* {
    const std::lock_guard passing(*static_cast<std::mutex*>(mutex));
    return nullptr;
  };
  pthread_attr_t stack;
  pthread_attr_init(&stack);
  pthread_attr_setstacksize(&stack, stack_bytes());  // too small a size leaves the default
  gate.lock();
  int started = 0;
  while (started < count && pthread_create(&threads[started], &stack, pass, &gate) == 0) ++started;
  gate.unlock();
  pthread_attr_destroy(&stack);
  for (int i = 0; i < started; ++i) pthread_join(threads[i], nullptr);
  return started == count;
}

class Workers {
 public:
  // The instance is never destroyed, as its threads never end. A forked child starts afresh.
  static Workers& instance() {
    static Workers* current = [] {
      pthread_atfork(nullptr, nullptr, [] { current = new Workers; });
      return new Workers;
    }();
    return *current;
  }

  // The caller works too, and waits only for helpers that have begun.
  void run(Loop& loop) {
    std::unique_lock lock(mutex_);
    if (size_ < loop.seats) start(std::max(loop.seats, max_threads() - 1) - size_);
    open_.push_back(&loop);
    any_open_ = true;
    lock.unlock();
    for (int seat = 0; seat < loop.seats; ++seat) opened_.notify_one();
    loop.work(0);
    lock.lock();
    close(loop);
    lock.unlock();
    const auto finished = [&] { return loop.working == 0; };
    if (soon(finished)) return;
    lock.lock();
    left_.wait(lock, finished);
  }

 private:
  // Starts `count` helpers. Returns only once they exist, so that no allocation of ours takes the
  // memory that their stacks need.
  void start(int count) {
    std::promise<bool> started;
    std::future<bool> outcome = started.get_future();
    try {
      std::thread([this, count, started = std::move(started)]() mutable {
        if (!can_start_threads(count - 1)) return started.set_value(false);
        serve(count, started);
      }).detach();
    } catch (const std::system_error&) {
      throw NoThreads();
    }
    if (!outcome.get()) throw NoThreads();
    size_ += count;
  }

  // Makes `count` helpers, of which this thread is one.
  void serve(int count, std::promise<bool>& started) {
    const auto help_for_ever = [this] {
      while (true) help();
    };
#ifdef _OPENMP
    std::atomic<int> arrived{0};
#pragma omp parallel num_threads(count)
    {
      if (arrived++ == 0) started.set_value(true);
      help_for_ever();
    }
#else
    try {
      for (int i = 1; i < count; ++i) std::thread(help_for_ever).detach();
    } catch (const std::system_error&) {
      return started.set_value(false);
    }
    started.set_value(true);
    help_for_ever();
#endif
  }

  void close(const Loop& loop) {
    open_.erase(std::remove(open_.begin(), open_.end(), &loop), open_.end());
    any_open_ = !open_.empty();
  }

  void help() {
    soon([&] { return any_open_.load(); });
    std::unique_lock lock(mutex_);
    opened_.wait(lock, [&] { return !open_.empty(); });
    Loop& loop = *open_.front();
    const int thread = ++loop.joined;
    ++loop.working;
    if (thread == loop.seats) close(loop);
    lock.unlock();
    std::fesetenv(&loop.mode);
    loop.work(thread);
    lock.lock();
    close(loop);
    --loop.working;  // the loop may be gone after this
    left_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable opened_, left_;
  std::vector<Loop*> open_;
  std::atomic<bool> any_open_{false};
  int size_ = 0;
};

long usable_cpus() {
#ifdef _OPENMP
  return omp_get_num_procs();
#else
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
#endif
}

std::atomic<int64_t> xla_threads{0};

}  // namespace

void note_xla_threads(int64_t count) { xla_threads.store(count, std::memory_order_relaxed); }

int max_threads() {
  if (const int forced = tuning().forced_threads) return forced;
  static const long cpus = usable_cpus();
  // Not omp_get_max_threads(), which torch.set_num_threads(1) would turn into 1.
  static const long wanted = [] {
    const char* setting = std::getenv("OMP_NUM_THREADS");
    return setting == nullptr ? 0 : std::strtol(setting, nullptr, 10);
  }();
  const long of_xla = xla_threads.load(std::memory_order_relaxed);
  const long by_default = of_xla > 0 ? std::min(cpus, of_xla) : cpus;
  return static_cast<int>(
      std::min<long>({wanted > 0 ? wanted : by_default, 2 * cpus, kThreadLimit}));
}

int64_t tasks_done_by_workers() { return worker_tasks; }

void run_loop(int64_t count, int helpers, const Task& task) {
  Loop loop{task, count, static_cast<int>(std::min<int64_t>(helpers, count - 1))};
  if (loop.seats > 0) {
    std::fegetenv(&loop.mode);
    Workers::instance().run(loop);
  } else {
    loop.work(0);
  }
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace roipool::cpu
