// The sizes of rule that automatic quadrature climbs through.
#pragma once

#include <algorithm>
#include <array>

#include "numeric/gauss_hermite.hpp"

namespace countmix {

class NodeLadder {
 public:
  // A first guess from how far one posterior sd moves the rows' log rates: the wider the posterior
  // on that scale, the less normal it is. `most` caps the rule.
  NodeLadder(double spread, Index most) : most_(most) {
    while (rung_ < std::ssize(kSpreads) && spread > kSpreads[rung_] && size() < most) ++rung_;
  }

  Index size() const { return kSizes[rung_]; }

  // Climbs if `error` is above `tolerance`, faster if far above. False if it did not.
  bool climb(double error, double tolerance) {
    if (error <= tolerance || size() >= most_) return false;
    ++rung_;
    if (error > 1e4 * tolerance && size() < most_) ++rung_;
    return true;
  }

 private:
  static constexpr std::array<Index, 13> kSizes{8,  12,  16,  20,  28,  40,       56,
                                                80, 112, 160, 224, 320, kMaxNodes};
  static constexpr std::array<double, 6> kSpreads{0.15, 0.36, 0.5, 0.65, 0.9, 1.3};
  Index rung_ = 0, most_;
};

}  // namespace countmix
