// The rules that automatic quadrature climbs through.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "numeric/rules.hpp"

namespace countmix {

class NodeLadder {
 public:
  // A first guess from `spread`, how far one posterior sd moves the rows' log rates: the wider the
  // posterior on that scale, the less normal it is. `reach` is how many posterior sds its tails
  // can span.
  NodeLadder(double spread, double reach) : reach_(reach) {
    while (rung_ < std::ssize(kSpreads) && spread > kSpreads[rung_]) ++rung_;
  }

  const Rule& rule() const {
    const Index beyond = rung_ - std::ssize(kHermiteSizes);
    return beyond < 0 ? hermite_rule(kHermiteSizes[rung_]) : stretched_rule(beyond, reach_);
  }

  // Takes the rule's own estimate of its error, and how much the integral last changed. The
  // estimate is far too high for a posterior with a heavy tail, so agreement with the rule before
  // counts too.
  void judge(double estimate, double change) {
    if (std::exchange(climbed_, false)) change_ = change;
    error_ = std::min(estimate, 4 * change_);
  }
  double error() const { return error_; }

  // Climbs if the error is above `tolerance`, faster if far above, and while the rule has fewer
  // than `enough` nodes. False if it did not.
  bool climb(double tolerance, Index enough) {
    const auto can_climb = [&] { return rung_ < kTop && rule().size < enough; };
    if (!(error_ > tolerance) || !can_climb()) return false;
    ++rung_;
    if (error_ > 1e4 * tolerance && can_climb()) ++rung_;
    return climbed_ = true;
  }

 private:
  static constexpr std::array<Index, 5> kHermiteSizes{8, 12, 16, 20, 28};
  static constexpr std::array<double, 6> kSpreads{0.15, 0.36, 0.5, 0.65, 0.9, 1.3};
  static constexpr Index kTop = std::ssize(kHermiteSizes) + kStretchedRungs - 1;
  Index rung_ = 0;
  double reach_, error_ = 0, change_ = INFINITY;
  bool climbed_ = false;
};

}  // namespace countmix
