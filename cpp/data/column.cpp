#include "data/column.hpp"

#include <new>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace countmix {

std::shared_ptr<void> allocate_bytes(std::size_t bytes) {
#if defined(__linux__)
  constexpr std::size_t kHugePage = 2 << 20;
  if (bytes >= kHugePage) {
    bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    madvise(memory, bytes, MADV_HUGEPAGE);
    return {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
  }
#endif
  return {::operator new(bytes), [](void* memory) { ::operator delete(memory); }};
}

}  // namespace countmix
