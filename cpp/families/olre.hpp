#pragma once

#include <cmath>

#include "families/olre_table.hpp"
#include "families/row_mode.hpp"

namespace countmix {

// Poisson with a normal effect of variance v on each row, integrated exactly. The probability
// solves the heat equation in (eta, v), so derivatives in v follow from those in eta.
class Olre final : public Density {
 public:
  static constexpr bool kHasParameter = true, kHasRowEffect = true;

  static constexpr double kLinkPower = 2;  // users know the sd

  explicit Olre(Parameter v) : v_(v.value()), table_(v_) {}

  void evaluate(RowBatch& batch, Index count, Depth depth) const override {
    with_depth(depth, [&]<Depth kDepth>() {
      constexpr Index kRun = 64;
      double u[kRun], looked_up[kRun * OlreTable::kStride];
      const double v = v_;
      for (Index first = 0; first < count; first += kRun) {
        const Index run = std::min(kRun, padded(count) - first);
        for (Index i = 0; i < run; ++i) u[i] = batch.eta[first + i] + v * batch.y[first + i];
        table_.look_up(u, run, looked_up);
        for (Index i = 0; i < run; i += kLanes) {
          const Jet row = terms(batch, first + i, looked_up + i * OlreTable::kStride, v);
          store_terms<kDepth, true>(batch, first + i, row);
        }
      }
    });
  }

  static Pack variance(Pack mean, Pack v) {
    return mean + (v + exp_with_remainder(v).remainder) * mean * mean;
  }
  static double parameter_for(double excess, double) { return std::log1p(excess); }

 private:
  static COUNTMIX_INLINE Jet terms(const RowBatch& batch, Index i, const double* row, double v) {
    const auto get = [&](OlreTable::Function f) {
      return load_strided(row + f, OlreTable::kStride);
    };
    const Pack t = get(OlreTable::kMode);
    const Jet at_mode = Poisson{}.terms(load(batch.y + i), load(batch.log_y + i), t);
    const RowPeak peak = row_peak(at_mode, t - load(batch.eta + i), splat(v));
    const Pack d1 = peak.slope + get(OlreTable::kSlopeCorrection), d2 = get(OlreTable::kSecond);
    const Pack d3 = get(OlreTable::kThird), d4 = get(OlreTable::kFourth);
    const Pack ep = 0.5 * d3 + d1 * d2, eep = 0.5 * d4 + d2 * d2 + d1 * d3;
    return {peak.value + get(OlreTable::kCorrection),
            d1,
            d2,
            d3,
            0.5 * (d2 + d1 * d1),
            0.5 * eep + d1 * ep,
            ep,
            eep};
  }

  double v_;
  OlreTable table_;
};

}  // namespace countmix
