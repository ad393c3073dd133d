// An adaptive product of Gauss-Hermite rules, for one cluster's effects.
//
// Its axes are the principal ones: with the posterior whitened at its mode, they are ordered by how
// far they move the rows' log rates. Axes that move them little take few nodes, so a cluster of two
// rows costs little more than it would with two effects.
#pragma once

#include "numeric/linalg.hpp"
#include "numeric/rules.hpp"

namespace countmix {

inline constexpr Index kMostProductEffects = 4;

class ProductRule {
 public:
  // `curvature` is positive definite, and `squares` is the mean over the rows of the products of
  // their loadings. No axis has fewer than `least_nodes`.
  void adapt(const Vector& centre, Matrix curvature, const Matrix& squares, Index least_nodes);

  // Nodes are padded to whole packs with ones of no weight.
  Index nodes() const { return padded(size_); }
  const double* effects(Index effect) const { return effects_.col(effect).data(); }
  // Log weights, with the prior's density in them. The caller adds the rows' log-likelihoods.
  double* weights() { return weights_.data(); }

  // Turns the log weights into probabilities, and returns the cluster's log-likelihood.
  double normalise();
  // The rule's own estimate of that value's error.
  double error() const { return errors_.sum(); }
  // Adds nodes to the axes whose error is above `tolerance`. False if it could not.
  bool refine(double tolerance);

 private:
  const Rule& rule(Index axis) const;
  Index count_nodes() const;
  void place_nodes();

  Vector centre_, errors_;
  Matrix axes_;  // u = centre + axes x
  double log_volume_ = 0;
  std::vector<Index> rungs_;  // by axis
  Index size_ = 0;
  Matrix effects_;
  std::vector<double> weights_;
};

}  // namespace countmix
