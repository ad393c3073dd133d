#include "families/joint_laplace.hpp"

#include "families/poles.hpp"
#include "families/row_mode.hpp"
#include "families/zero_inflation.hpp"
#include "parallel/blocks.hpp"

namespace countmix {
namespace {

class JointLaplaceRow final : public Density {
 public:
  JointLaplaceRow(double v, bool inflated, bool floored)
      : v_(v),
        inflated_(inflated),
        floored_(floored),
        given_rate_(find_family("poisson").density(0)) {
    if (inflated) given_rate_ = zero_inflated(std::move(given_rate_), false);
  }

  void evaluate(RowBatch& batch, Index count, Depth) const override {
    double eta[kTile];
    std::copy_n(batch.eta, padded(count), eta);
    for (Index i = 0; i < count; i += kLanes) {
      store(batch.eta + i, row_mode(load(eta + i) + v_ * load(batch.y + i), v_));
    }
    if (inflated_ && v_ > 0) move_zeros_to_their_modes(batch, count, eta);
    given_rate_->evaluate(batch, count, Depth::kLaplace);
    for (Index i = 0; i < count; i += kLanes) eliminate(batch, i, load(eta + i));
    std::copy_n(eta, padded(count), batch.eta);
  }

 private:
  // An inflated zero has a mode near the Poisson one, near eta, or both. Start from the higher of
  // those two points, and keep Newton's steps between them.
  void move_zeros_to_their_modes(RowBatch& batch, Index count, const double* eta) const {
    double low[kTile], high[kTile], height[kTile];
    given_rate_->evaluate(batch, count, Depth::kValue);
    for (Index i = 0; i < count; ++i) {
      low[i] = batch.eta[i];
      high[i] = batch.y[i] == 0 ? eta[i] : low[i];
      height[i] = batch.value[i] - (low[i] - eta[i]) * (low[i] - eta[i]) / (2 * v_);
      batch.eta[i] = high[i];
    }
    given_rate_->evaluate(batch, count, Depth::kValue);
    for (Index i = 0; i < count; ++i) batch.eta[i] = batch.value[i] > height[i] ? high[i] : low[i];
    for (double moved = 1, rounds = 0; moved > 1e-9 && rounds < 60; ++rounds) {
      given_rate_->evaluate(batch, count, Depth::kMode);
      moved = 0;
      for (Index i = 0; i < count; ++i) {
        double& t = batch.eta[i];
        const double slope = v_ * batch.e[i] - (t - eta[i]), bend = 1 - v_ * batch.ee[i];
        (slope > 0 ? low[i] : high[i]) = t;
        double next = t + slope / bend;
        if (!(bend > 0 && next >= low[i] && next <= high[i])) next = (low[i] + high[i]) / 2;
        moved = std::max(moved, std::abs(next - t));
        t = next;
      }
    }
  }

  // Turns the terms at the mode into those of the peak, and adds after = log(shrink) / 2.
  void eliminate(RowBatch& batch, Index i, Pack eta) const {
    const Jet f = load_terms<Depth::kLaplace, false>(batch, i);
    const RowPeak peak = row_peak(f, load(batch.eta + i) - eta, v_);
    const Pack k = peak.shrink, g = peak.slope;
    store_terms<Depth::kLaplace, true>(batch, i, peak_terms(f, peak));
    // The determinant is 1 + v c, for the curvature c = -f.ee or its floor.
    FlooredCurvature c(-f.ee);
    if (!floored_) c.value = -f.ee, c.slope = splat(1);
    const Pack widening = 1.0 / (1.0 + v_ * c.value), by_bend = 0.5 * v_ * widening * c.slope;
    const Mask defined = (k > 0.0) & (widening > 0.0) & (widening < kMostWidening);
    store(batch.after + i,
          select(defined, 0.5 * log1p(-v_ * c.value * widening, widening), splat(NAN)));
    store(batch.after_e + i, by_bend * f.eee * k);
    store(batch.after_p + i, by_bend * f.eee * g * k - 0.5 * widening * c.value);
    if (!inflated_) return;
    const Pack ez = load(batch.ez + i), mode_z = v_ * ez * k;
    const Pack bend_z = load(batch.eez + i) + f.eee * mode_z;
    store(batch.zz + i, load(batch.zz + i) + ez * mode_z);
    store(batch.ez + i, ez * k);
    store(batch.pz + i, g * ez * k);
    store(batch.eez + i, k * k * bend_z);
    store(batch.after_z + i, by_bend * bend_z);
  }

  double v_;
  bool inflated_, floored_;
  std::unique_ptr<Density> given_rate_;
};

}  // namespace

std::unique_ptr<Density> joint_laplace_row(double v, bool inflated, bool floored) {
  return std::make_unique<JointLaplaceRow>(v, inflated, floored);
}

}  // namespace countmix
