#pragma once

#include <cmath>
#include <limits>

namespace countmix {

struct Residual {
  double value, slope;
};

// The root of a smooth increasing function whose values are on a scale of about 1, by Newton's
// method. A step that would leave the bracket found so far, or cross most of it, bisects it.
template <class Function>
double increasing_root(const Function& residual, double start) {
  constexpr int kMostSteps = 100;
  constexpr double kLastResidual = 1e-8;  // one more step squares it
  constexpr double kMostOfBracket = 0.75;
  double below = -std::numeric_limits<double>::infinity(), above = -below, x = start;
  for (int steps = 0; steps < kMostSteps; ++steps) {
    const Residual at = residual(x);
    const double step = -at.value / at.slope;
    if (!(std::abs(at.value) > kLastResidual)) return x + step;
    if (at.value < 0) {
      below = x;
    } else {
      above = x;
    }
    x = std::abs(step) < kMostOfBracket * (above - below) ? x + step : (below + above) / 2;
  }
  return x;
}

}  // namespace countmix
