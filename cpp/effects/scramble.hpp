#pragma once

#include <cstdint>

namespace countmix {

// A number that looks random and depends on the key alone, from the upper bits of two products.
inline std::uint32_t scrambled(std::uint64_t key) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;  // its fraction, times 2^64
  const std::uint64_t once = (key + 1) * kGoldenRatio;
  return static_cast<std::uint32_t>((once ^ (once >> 32)) * kGoldenRatio >> 32);
}

}  // namespace countmix
