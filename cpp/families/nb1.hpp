#pragma once

#include "families/nb2.hpp"

namespace countmix {

// Variance mu (1 + alpha): NB2 with the dispersion alpha / mu.
struct Nb1 {
  static constexpr bool kHasParameter = true;
  static constexpr double kTinyRatio = 1e-6;
  Pack alpha;

  // With c = mu + alpha y, the value of nb2.hpp becomes
  // y log(c / (y (1 + alpha))) - mu d L(alpha d), where d = (mu - y) / c.
  COUNTMIX_INLINE Jet terms(Pack y, Pack, Pack, Pack mean) const {
    const Jet phi = Jet::parameter(alpha), mu = Jet::exponential(mean);
    const Pack over_mu = 1.0 / mu.value, over_y = 1.0 / max(y, splat(1));
    const Jet c = mu + y * phi, s = -y + mu, over_c = inverse(c), over_a = inverse(1.0 + phi);
    const Jet d = s * over_c;
    Jet u = phi * d;
    const Pack x = (1.0 + alpha) * mu.value * over_c.value;  // 1 + u
    // At a tiny mean, u is -1 within rounding, and only 1 + u keeps the digits of its derivatives.
    if (const Mask is_tiny = x < kTinyRatio; any(is_tiny)) [[unlikely]]
      u = select(is_tiny, -1.0 + (1.0 + phi) * mu * over_c, u);
    return y * log1p(over_y * s * over_a, c.value * over_y * over_a.value) -
           mu * d * compose(log1p_ratio(u.value, x, 1.0 / x), u) +
           saturated_negative_binomial(y, phi * Jet{over_mu, -over_mu, over_mu, -over_mu});
  }

  static Pack variance(Pack mean, Pack alpha) { return mean * (1 + alpha); }
  static double parameter_for(double excess, double mean) { return excess * mean; }
};

}  // namespace countmix
