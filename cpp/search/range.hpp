// The range of parameters in which a likelihood can be computed, and ascents that keep to it.
//
// A likelihood can rise for ever along a ridge, and three such ridges leave that range:
//
//   - Under truncation, rates fall and dispersions grow together, until they overflow.
//   - A cluster sd grows until the integrand is a step, which no rule resolves.
//   - A precision grows until the integrand has kinks (see precision_limit.hpp).
//
// The first has a fixed edge. How far the other two can be integrated depends on the data, so their
// edges start near and move outwards in stages, for as long as each stage reaches a maximum.
#pragma once

#include "conditioning/problem.hpp"

namespace countmix {

// Some ascents can usually reach their limit, and so begin without edges: along the kinks of
// independent rows, towards an infinite sd in a family that levels off, and towards the clamps at
// which a row's count becomes certain.
enum class Reach {
  kNear,     // it stops at the first edges that will do
  kFar,      // it goes on while that gains
  kGuarded,  // as far, but those ascents have edges too
};

// As `maximise`. If the maximum is on edges, its Hessian holds it to them.
// `objective` is the problem's.
Maximum maximise_in_range(const Problem& problem, Objective& objective, Vector start,
                          Constraints constraints, Goal goal, Reach reach);

// The slope of the log-likelihood across a maximum's edges, by the log of what they limit.
double total_pull(const Maximum& at, const Flags& held);

// Whether theta is beyond the nearest edges of a guarded ascent.
bool is_beyond_guards(const Problem& problem, const Vector& theta);

}  // namespace countmix
