// Which solver a design gets. The direct one is exact, so it is kept wherever it is cheap. The
// choice depends on the design alone, never on the threads or on a clock.
#pragma once

#include <stdexcept>

#include "effects/solver.hpp"

namespace countmix {

// Thrown before anything large is allocated.
struct TooLarge : std::length_error {
  using std::length_error::length_error;
};

std::unique_ptr<Solver> solver_for_fit(const RandomDesign& design, Workers& workers);

// For one factorisation, with rows to predict among the observed ones that `fitted` has.
std::unique_ptr<Solver> solver_for_new_rows(const RandomDesign& design, const Solver& fitted,
                                            Flags observed, Workers& workers);

// For tests, which compare the two solvers on one design. It holds for the whole process.
enum class ForcedSolver { kNone, kDirect, kIterative };
void force_solver(ForcedSolver solver);

}  // namespace countmix
