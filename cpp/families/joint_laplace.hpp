#pragma once

#include "families/family.hpp"

namespace countmix {

// Where a family is not log-concave, a mode's curvature can vanish, and the Laplace approximation
// has a pole. It is taken as undefined once a variance at the mode is this many times the prior's.
inline constexpr double kMostWidening = 25;

// A Poisson row, zero-inflated or not, whose own effect of variance v takes part in a joint Laplace
// approximation. The effect is set to its mode, and its share of the log-determinant goes in the
// batch's `after` arrays. At most kTile rows at a time.
std::unique_ptr<Density> joint_laplace_row(double v, bool inflated);

}  // namespace countmix
