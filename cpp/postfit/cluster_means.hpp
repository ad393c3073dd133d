// The factor by which known clusters multiply a row's mean: the posterior mean of exp(z'b), for the
// row's values z of its clusters' effects b. Its log is held as a quadratic in z for each cluster,
// so that it serves new rows and can be saved:
//
//     log E exp(z'b) = sum over groupings of  constant + z_own' (linear + quadratic z)
//
// The quadratic term reaches across groupings, since their effects are correlated given the counts.
// The finer grouping of a pair holds their covariance. The same function, whose derivatives are the
// effects' cumulants, also gives what a mean needs of effects in the zero part and under
// truncation.
#pragma once

#include "integration/choice.hpp"

namespace countmix {

// The arrays of a `ClusterMeans`, which may belong to Python.
struct ClusterMeansView {
  const double *constant, *linear, *quadratic;
};

// For one grouping with q effects, in a model with Q effects in all.
struct ClusterMeans {
  Vector constant;   // by level
  Matrix linear;     // q by levels
  Matrix quadratic;  // for each level, a column that holds a Q by q matrix

  Eigen::Map<Matrix> quadratic_of(Index level) {
    return {&quadratic(0, level), quadratic.rows() / linear.rows(), linear.rows()};
  }
  ClusterMeansView view() const { return {constant.data(), linear.data(), quadratic.data()}; }
};

// Exact where quadrature can integrate the model, and otherwise from the normal distribution that
// is nearest to the posterior. The rows must be in cluster order.
std::vector<ClusterMeans> find_cluster_means(const Rows& rows, const Settings& settings,
                                             const Vector& theta, Workers& workers);

// The posterior mean of each row's slope in eta, times its weight, found in the same way.
Vector expected_slopes(const Rows& rows, const Settings& settings, const Vector& theta,
                       Workers& workers);

// What a tile's rows get from their known clusters, by role. Effects are weighted by the count
// part's exp(z'b), as they are within a mean.
struct ClusterTerms {
  // These are added to: log E exp(z'b) for the count part, and the zero part's mean effect.
  std::array<double*, kRolesWithEffects> shifts;
  std::array<double*, kRolesWithEffects> variances;  // these are overwritten
};

// A code of -1 leaves that grouping's effects out.
void add_cluster_terms(const std::vector<Grouping>& groupings,
                       const std::vector<ClusterMeansView>& means, Range tile, ClusterTerms out);

}  // namespace countmix
