// The steps from an estimate along which its variances are probed.
//
// Each variance belongs to a stratum: the rows for the family's parameter, and a grouping's
// clusters for its effects. A stratum's total variance is that of one unit's mean: the variance
// itself, plus the noise with which the unit's rows show it. A step makes that total grow by a
// modest share, so that rounding does not matter, and neither does curvature.
#pragma once

#include "uncertainty/error_options.hpp"

namespace countmix {

struct VarianceStep {
  enum class Kind {
    kVariance,     // the family's parameter, or the variance along one axis of a term's effects
    kCovariance,   // both of two such axes, with their effects perfectly correlated
    kCoefficient,  // the coefficients of a dispersion formula, or the parameters of priors
  };

  Kind kind;
  Index stratum;
  double units;             // of the stratum, less those that this variance does not touch
  Vector once, twice = {};  // theta after one step, and for a variance after two
  // For a variance, how many steps it is above zero. For coefficients, the step in standard errors.
  double size = 0;
  std::array<Index, 2> axes = {};  // for a covariance, the places of its variances' steps
  double width = 1;  // for a variance, the number of axes that grow together, each with the `units`
};

// A variance that is fewer steps than this above zero is taken to be on its boundary.
inline constexpr double kOnBoundary = 0.01;
// A covariance's step is this share of those of its two variances.
inline constexpr double kCovarianceShare = 0.5;

// The units of each stratum: the rows' and then each grouping's.
// Levels that a prior links at this theta count for less.
std::vector<double> count_units(const Problem& problem, const Vector& theta,
                                const std::optional<Census>& census);

// Whether each unit of one stratum lies within a unit of another.
bool lies_within(const Rows& rows, Index inner, Index outer);

// What is left of each stratum's units after one for each effect of the clusters that hold them.
std::vector<double> without_outer_units(const Rows& rows, const std::vector<double>& units);

// Whether the coefficients take so small a share of these units that no adjustment would show.
bool are_plentiful(double units, double coefficients);

// For the strata that are not plentiful, those with the fewest units first. `problem` has all the
// variances, at `theta`, and `root` is that of their covariance.
std::vector<VarianceStep> plan_steps(const Problem& problem, const Vector& theta,
                                     const std::vector<double>& units,
                                     const std::vector<double>& own_units, double coefficients,
                                     const Sparse& root, Workers& workers);

}  // namespace countmix
