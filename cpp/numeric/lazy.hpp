#pragma once

#include <atomic>
#include <memory>

namespace countmix {

// A value built on first use, from any thread. It takes no lock, so it survives a fork; threads
// that race build the same value, and one copy is kept.
template <class T>
class Lazy {
 public:
  constexpr Lazy() = default;
  ~Lazy() { delete value_.load(); }

  template <class Build>
  const T& get(const Build& build) const {
    const T* value = value_.load(std::memory_order_acquire);
    return value ? *value : publish(build);
  }

 private:
  template <class Build>
  __attribute__((noinline)) const T& publish(const Build& build) const {
    auto built = std::make_unique<const T>(build());
    const T* earlier = nullptr;
    return value_.compare_exchange_strong(earlier, built.get()) ? *built.release() : *earlier;
  }

  mutable std::atomic<const T*> value_{nullptr};
};

}  // namespace countmix
