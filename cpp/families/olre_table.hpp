// What exact integration adds to a row's peak, as piecewise polynomials.
//
// With lambda = e^t at the mode, the log-likelihood is the peak of row_mode.hpp plus
//
//     K = log E exp(-lambda (e^d - 1 - d)),   d ~ N(0, v).
//
// K and every derivative in eta beyond the peak's slope depend only on v and on x = u + log v, with
// u = eta + v y. Pieces are one unit wide up to x = 4 and a quarter of an octave beyond, where the
// functions vary with log x.
#pragma once

#include "numeric/lazy_table.hpp"

namespace countmix {

// The functions of x and v.
struct OlreFunctions {
  enum { kMode, kCorrection, kSlopeCorrection, kSecond, kThird, kFourth, kCount };
  using Row = TableRow<kCount>;

  // Below this x the mode is u, and the other functions vanish.
  static constexpr double kLowestX = -156, kHighestX = 0x1p65;
  // In x, a smaller variance counts as this one, which is as good as 0 for counts up to 1e10.
  static constexpr double kLeastVariance = 1.0531e-20;  // just above e^-46, the edge of a cell
  static constexpr TableAxis kAxisX = TableAxis::widening(kLowestX, 1, 64);

  static void compute(const double* x, Index count, double v, Row* out);
};

// The same functions of x and s = log v + 48 v / (v + 80). At a tiny rate they are proportional to
// e^(v / 2), until v is as large as -eta. The second term narrows the cells where that is steep.
struct OlreFunctionsByRow : OlreFunctions {
  static constexpr double kStretch = 48, kStretchMidpoint = 80;
  // From the least variance to an sd of 1,000.
  static constexpr TableAxis kAxisY = TableAxis::uniform(-46, 62, 0.5);

  template <class Number>
  static COUNTMIX_INLINE Number stretched(Number v, Number log_v) {
    return log_v + kStretch * v / (v + kStretchMidpoint);
  }

  static void compute(const double* x, Index count, double s, Row* out);
};

}  // namespace countmix
