// An ascent for objectives whose slope jumps, so that Newton's method stalls short of the maximum.
// BFGS with a weak Wolfe line search learns a huge curvature across each kink, and then follows it
// (Lewis and Overton, "Nonsmooth optimization via quasi-Newton methods", 2013).
#pragma once

#include "optimiser/objective.hpp"

namespace countmix {

// Goes on from where Newton's method stopped. The Hessian that it returns is that of one side of
// each kink. The objective must have an exact Hessian.
Maximum follow_kinks(Objective& objective, Maximum stalled, const Constraints& constraints);

}  // namespace countmix
