#pragma once

#include "data/design.hpp"

namespace countmix {

// Least squares of a column of ones on a design.
struct ConstantFit {
  BorderedFactor gram;  // X'X
  Vector coefficients;  // those that come closest to adding 1 to every row
};

inline ConstantFit fit_constant(const Design& design, const Flags& held) {
  Bordered gram(design.width(), design.diagonal_width());
  Vector totals = Vector::Zero(design.width());
  const Vector ones = Vector::Ones(kTile);
  for_tiles({0, design.rows}, [&](Range tile) {
    design.add_gram(tile, ones.data(), gram);
    design.add_transposed(tile, ones.data(), totals.data());
  });
  BorderedFactor factor(gram, held);
  Vector coefficients = factor.solve(totals);
  return {std::move(factor), std::move(coefficients)};
}

}  // namespace countmix
