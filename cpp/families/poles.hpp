// Where a family is not log-concave, rows of negative curvature can cancel the prior's. The
// log-determinant in the Laplace approximation then has a pole, which an ascent may climb.
#pragma once

#include "numeric/pack.hpp"

namespace countmix {

// The approximation is taken as undefined once a variance at the mode is this many times the
// prior's.
inline constexpr double kMostWidening = 25;

// The floored approximation leaves negative curvature out of the determinant, and so has no poles.
// For log-concave rows it is the plain one. The floor is smooth, and lies just below 0.
template <class Number>
struct FlooredCurvature {
  Number value, slope;  // the slope is in the true curvature

  explicit FlooredCurvature(Number curvature) {
    constexpr double kDepth = 3e-4;
    const Number shrink = 1.0 / (1.0 - (curvature < 0.0 ? curvature : Number{}) / kDepth);
    value = curvature * shrink;
    slope = shrink * shrink;
  }
};

}  // namespace countmix
