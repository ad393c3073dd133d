#include "data/piecewise.hpp"

namespace countmix {

// Breaks are few, so counting those that a value has passed beats searching for it.
void PiecewiseCubics::find_pieces(const double* x, Index count, Index* __restrict pieces) const {
  std::fill_n(pieces, count, 0);
  for (const double start : breaks.tail(breaks.size() - 1)) {
    for (Index i = 0; i < count; ++i) pieces[i] += x[i] >= start;
  }
}

void PiecewiseCubics::evaluate(const double* x, Index count, double* out, Workers& workers) const {
  const Matrix by_spline = coefficients.transpose();
  for_blocks(workers, row_blocks(count, 16 * kBlockRows), [&](Range block) {
    for_tiles(block, [&](Range tile) {
      Index pieces[kTile];
      double offsets[kTile];
      find_pieces(x + tile.begin, tile.size(), pieces);
      for (Index i = 0; i < tile.size(); ++i) offsets[i] = x[tile.begin + i] - breaks[pieces[i]];
      for (Index spline = 0; spline < by_spline.cols(); ++spline) {
        double* values = out + spline * count + tile.begin;
        for (Index i = 0; i < tile.size(); ++i) {
          const double *c = &by_spline(4 * pieces[i], spline), t = offsets[i];
          values[i] = c[0] + t * (c[1] + t * (c[2] + t * c[3]));
        }
      }
    });
  });
}

Vector PiecewiseCubics::totals(const double* x, const double* weights, Index count,
                               Workers& workers) const {
  const Vector powers = sum_blocks(workers, row_blocks(count, 16 * kBlockRows), [&](Range block) {
    Vector sums = Vector::Zero(coefficients.cols());
    for_tiles(block, [&](Range tile) {
      Index pieces[kTile];
      find_pieces(x + tile.begin, tile.size(), pieces);
      for (Index i = 0, row = tile.begin; row < tile.end; ++i, ++row) {
        const double t = x[row] - breaks[pieces[i]];
        sums.segment<4>(4 * pieces[i]) +=
            (weights ? weights[row] : 1) * Eigen::Vector4d(1, t, t * t, t * t * t);
      }
    });
    return sums;
  });
  return coefficients * powers;
}

}  // namespace countmix
