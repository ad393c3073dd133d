// A row's deviation epsilon has an axis for each of the R predictors that have effects. It is C z,
// where z is standard normal and C is the symmetric root of tau.
#pragma once

#include <Eigen/LU>

#include "numeric/lazy.hpp"
#include "numeric/linalg.hpp"
#include "numeric/rules.hpp"

namespace countmix {

template <int R>
using ByAxis = Eigen::Matrix<double, R, 1>;
template <int R>
using AxisPairs = Eigen::Matrix<double, R, R>;

inline constexpr Index kMostDeviationNodes = 9;  // on each axis

template <int R>
struct DeviationNode {
  ByAxis<R> z;
  double weight;
};
template <int R>
using DeviationRule = std::vector<DeviationNode<R>>;

// The product of Gauss-Hermite rules of these sizes. The second size is 1 if there is one axis.
template <int R>
const DeviationRule<R>& deviation_rule(Index first_size, Index second_size) {
  // The cache is never freed, since a daemon thread may still be fitting while the process exits.
  static auto* const rules =
      new Lazy<DeviationRule<R>>[kMostDeviationNodes + 1][kMostDeviationNodes + 1];
  return rules[first_size][second_size].get([&] {
    const Rule &first = hermite_rule(first_size), &second = hermite_rule(second_size);
    DeviationRule<R> nodes;
    for (Index a = 0; a < first_size; ++a) {
      for (Index b = 0; b < second_size; ++b) {
        const Eigen::Vector2d z(first.nodes[a], second.nodes[b]);
        nodes.push_back({z.head<R>(), first.weight(a) * second.weight(b)});
      }
    }
    return nodes;
  });
}

// Unlike the Cholesky factor, this root stays smooth in tau as one axis's variance vanishes.
template <int R>
AxisPairs<R> symmetric_root(const AxisPairs<R>& tau) {
  if constexpr (R == 1) {
    return tau.cwiseSqrt();
  } else {
    constexpr double kLeastIndependence = 1e-8;  // one less the squared correlation
    const double determinant =
        std::sqrt(std::max(tau.determinant(), kLeastIndependence * tau.diagonal().prod()));
    return (tau + determinant * AxisPairs<R>::Identity()) /
           std::sqrt(tau.trace() + 2 * determinant);
  }
}

// A function whose slope in the root C is -N has the slope -W / 2 in tau, where C W + W C = N + N'.
template <int R>
AxisPairs<R> weight_from_root_slope(const AxisPairs<R>& root, const AxisPairs<R>& n) {
  if constexpr (R == 1) {
    return n / root(0, 0);
  } else {
    const AxisPairs<R> both = n + n.transpose();
    const AxisPairs<R> adjugate = root.trace() * AxisPairs<R>::Identity() - root;
    return (both + adjugate * both * adjugate / root.determinant()) / (2 * root.trace());
  }
}

}  // namespace countmix
