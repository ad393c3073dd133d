// How hard a numerical integration should try, and how hard it had to.
#pragma once

#include <algorithm>

#include "numeric/pack.hpp"

namespace countmix {

struct NodeChoice {
  Index nodes;  // 0 lets each integral take as many as it needs
  bool rough;   // enough to get near the maximum

  double error_per_row() const { return rough ? 1e-5 : 2e-10; }
};

// Where even the largest rule is this far off, its derivatives would lead an ascent astray.
inline constexpr double kHopelessError = 4e-3;

struct Effort {
  Index strain = 0;      // pairs of a row and a node spent on unusually large rules
  double shortfall = 0;  // the error left where even the largest rule missed the tolerance

  Effort& operator+=(const Effort& other) {
    strain += other.strain;
    shortfall += other.shortfall;
    return *this;
  }

  // An ascent that keeps needing the largest rules is following a variance that has run away. It
  // is stopped, and reported as such, rather than left to run for hours.
  bool is_exhausted(Index rows) const {
    constexpr Index kMostStrainPerRow = 400'000, kAlwaysAllowed = 50'000'000;
    return strain > kMostStrainPerRow * rows + kAlwaysAllowed;
  }

  // The part of the shortfall that counts as noise.
  double excused() const {
    constexpr double kMostExcused = 1e-5;  // a converged fit is then within 0.01 standard errors
    return std::min(shortfall, kMostExcused);
  }
};

}  // namespace countmix
