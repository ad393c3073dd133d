// Lets long loops notice Ctrl-C without knowing who is running them.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>
#include <utility>

namespace countmix {

// While one of these lives, `check_interruption` on its thread calls `check`, which throws if the
// work should stop.
class InterruptionScope {
 public:
  explicit InterruptionScope(std::function<void()> check)
      : check_(std::move(check)), outer_(std::exchange(innermost_, this)) {}
  InterruptionScope(const InterruptionScope&) = delete;
  ~InterruptionScope() { innermost_ = outer_; }

 private:
  friend void check_interruption();
  static inline thread_local const InterruptionScope* innermost_ = nullptr;
  const std::function<void()> check_;
  const InterruptionScope* const outer_;
};

inline void check_interruption() {
  if (const InterruptionScope* scope = InterruptionScope::innermost_) scope->check_();
}

// For a call into a library, which cannot be stopped. A long one runs on a thread of its own. If
// the wait is interrupted, that thread finishes unobserved, so `work` must own all that it touches.
template <class Work>
auto interruptibly(double operations, Work work) {
  constexpr double kQuickOperations = 3e8;  // a fraction of a second
  if (operations < kQuickOperations) return work();
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread thread(std::move(task));
  try {
    while (result.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready)
      check_interruption();
  } catch (...) {
    thread.detach();
    throw;
  }
  thread.join();
  return result.get();
}

}  // namespace countmix
