#pragma once

#include "data/design.hpp"

namespace countmix {

// Least squares of a column of ones on a design's columns that have no penalty.
struct ConstantFit {
  BorderedFactor gram;  // X'WX
  Vector coefficients;  // those that come closest to adding 1 to every row
};

inline ConstantFit fit_constant(const Design& design, const Column<double>& weights, Flags held) {
  for (const PenalisedColumn& own : design.penalised)
    held[design.coded_width() + own.column] = true;
  Bordered gram(design.width(), design.diagonal_width());
  Vector totals = Vector::Zero(design.width());
  const Vector ones = Vector::Ones(kTile);
  for_tiles({0, design.rows}, [&](Range tile) {
    const double* each = weights ? &weights[tile.begin] : ones.data();
    design.add_gram(tile, each, gram);
    design.add_transposed(tile, each, totals.data());
  });
  BorderedFactor factor(gram, held);
  Vector coefficients = factor.solve(totals);
  return {std::move(factor), std::move(coefficients)};
}

}  // namespace countmix
