#pragma once

#include "data/rows.hpp"
#include "families/family.hpp"

namespace countmix {

// One entry of Lambda, the Cholesky factor of a grouping's covariance: the effects are b = Lambda u
// with u standard normal. Its sign is free, so a zero variance is an interior point.
struct Loading {
  Index grouping, row, column;
};

// Where things are in theta: beta (the design's columns), the zero part, phi, then the loadings.
struct Layout {
  Index zero, phi, first_loading, size;  // phi is -1 if the family has no parameter
  std::vector<Loading> loadings;

  Layout(const Rows& rows, const Family& family)
      : zero(rows.design.width()),
        phi(family.has_parameter ? zero + rows.zero_design.width() : -1),
        first_loading(zero + rows.zero_design.width() + family.has_parameter) {
    for (Index g = 0; g < std::ssize(rows.groupings); ++g) {
      const std::vector<Effect>& effects = rows.groupings[g].effects;
      for (Index a = 0; a < std::ssize(effects); ++a) {
        for (Index b = 0; b <= a; ++b) {
          if (effects[a].term == effects[b].term) loadings.push_back({g, a, b});
        }
      }
    }
    size = first_loading + std::ssize(loadings);
  }

  double phi_of(const Vector& theta) const { return phi < 0 ? 0 : theta[phi]; }

  Matrix lambda(const Vector& theta, Index grouping, Index width) const {
    Matrix factor = Matrix::Zero(width, width);
    for (Index k = 0; k < std::ssize(loadings); ++k) {
      const Loading& at = loadings[k];
      if (at.grouping == grouping) factor(at.row, at.column) = theta[first_loading + k];
    }
    return factor;
  }

  std::vector<Matrix> lambdas(const Vector& theta, const Rows& rows) const {
    std::vector<Matrix> all;
    for (const Grouping& grouping : rows.groupings)
      all.push_back(lambda(theta, std::ssize(all), grouping.width()));
    return all;
  }
};

}  // namespace countmix
