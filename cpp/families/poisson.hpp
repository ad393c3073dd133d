#pragma once

#include "families/family.hpp"

namespace countmix {

// Variance mu.
struct Poisson {
  static constexpr bool kHasParameter = false, kSufficientTotals = true;
  Pack unused{};

  // l - l(mu = y) = -y (e^r - 1 - r) with r = eta - log y, and -mu for a zero.
  COUNTMIX_INLINE Jet terms(Pack y, Pack log_y, Pack eta) const {
    const Exponential ratio = exp_with_remainder(min(eta - log_y, splat(300)));
    const Pack mu = select(y > 0.0, y * ratio.value, ratio.value);
    return {select(y > 0.0, -y * ratio.remainder, -mu), y - mu, -mu, -mu};
  }

  static Pack variance(Pack mean, Pack) { return mean; }
  static double parameter_for(double, double) { return 0; }
};

}  // namespace countmix
