// Matrices as wide as a row's effects at most, which live on the stack.
#pragma once

#include "effects/random_design.hpp"

namespace countmix {

template <int Q>
constexpr int kMost = Q == Eigen::Dynamic ? kMaxEffects : Q;
template <int Q>
using Block = Eigen::Matrix<double, Q, Q, 0, kMost<Q>, kMost<Q>>;
template <int Q>
using Short = Eigen::Matrix<double, Q, 1, 0, kMost<Q>, 1>;

// Calls visit.operator()<Q>(), with the usual widths known to the compiler.
template <class Visit>
auto with_width(Index width, const Visit& visit) {
  if (width == 1) return visit.template operator()<1>();
  if (width == 2) return visit.template operator()<2>();
  return visit.template operator()<Eigen::Dynamic>();
}

// The same for the effects of two groupings or more.
template <class Visit>
auto with_joint_width(Index width, const Visit& visit) {
  if (width == 2) return visit.template operator()<2>();
  if (width == 3) return visit.template operator()<3>();
  if (width == 4) return visit.template operator()<4>();
  return visit.template operator()<Eigen::Dynamic>();
}

// The width, as a constant if Q is one.
template <int Q>
COUNTMIX_INLINE Index known(Index width) {
  return Q == Eigen::Dynamic ? width : Q;
}

template <int Q>
COUNTMIX_INLINE Short<Q> leading_row(const RandomDesign& design, Index row) {
  Short<Q> z(design.leading_width);
  for (Index a = 0; a < z.size(); ++a) z[a] = design.loaded(row, a);
  return z;
}

}  // namespace countmix
