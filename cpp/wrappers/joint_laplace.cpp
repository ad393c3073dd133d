#include "wrappers/joint_laplace.hpp"

#include "families/poles.hpp"
#include "families/row_mode.hpp"
#include "parallel/blocks.hpp"

namespace countmix {
namespace {

class JointLaplaceRow final : public Density {
 public:
  JointLaplaceRow(Parameter v, const Wrapper& wrapper, bool floored)
      : v_(v),
        inflated_(wrapper.is_mixture()),
        floored_(floored),
        given_rate_(wrapper.wrap(find_family("poisson").density(0), false)) {}

  void evaluate(RowBatch& batch, Index count, Depth) const override {
    double eta[kTile];
    std::copy_n(batch.eta, padded(count), eta);
    if (v_) std::fill_n(batch.phi, padded(count), *v_);
    for (Index i = 0; i < count; i += kLanes) {
      const Pack v = load(batch.phi + i);
      store(batch.eta + i, row_mode(load(eta + i) + v * load(batch.y + i), v));
    }
    if (inflated_ && v_ != 0.0) move_zeros_to_their_modes(batch, count, eta);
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
      height[i] = batch.value[i] - (low[i] - eta[i]) * (low[i] - eta[i]) / (2 * batch.phi[i]);
      batch.eta[i] = high[i];
    }
    given_rate_->evaluate(batch, count, Depth::kValue);
    for (Index i = 0; i < count; ++i) batch.eta[i] = batch.value[i] > height[i] ? high[i] : low[i];
    for (double moved = 1, rounds = 0; moved > 1e-9 && rounds < 60; ++rounds) {
      given_rate_->evaluate(batch, count, Depth::kMode);
      moved = 0;
      for (Index i = 0; i < count; ++i) {
        double& t = batch.eta[i];
        const double v = batch.phi[i];
        const double slope = v * batch.e[i] - (t - eta[i]), bend = 1 - v * batch.ee[i];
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
    const Pack v = load(batch.phi + i);
    const Jet f = load_terms<Depth::kLaplace, false>(batch, i);
    const RowPeak peak = row_peak(f, load(batch.eta + i) - eta, v);
    const Pack k = peak.shrink, g = peak.slope;
    store_terms<Depth::kLaplace, true>(batch, i, peak_terms(f, peak));
    // The determinant is 1 + v c, for the curvature c = -f.ee or its floor.
    FlooredCurvature c(-f.ee);
    if (!floored_) c.value = -f.ee, c.slope = splat(1);
    const Pack widening = 1.0 / (1.0 + v * c.value), by_bend = 0.5 * v * widening * c.slope;
    const Mask defined = (k > 0.0) & (widening > 0.0) & (widening < kMostWidening);
    store(batch.after + i,
          select(defined, 0.5 * log1p(-v * c.value * widening, widening), splat(NAN)));
    store(batch.after_e + i, by_bend * f.eee * k);
    store(batch.after_p + i, by_bend * f.eee * g * k - 0.5 * widening * c.value);
    if (!inflated_) return;
    // The mode moves by k with eta and by m with zeta. The peak's third derivatives are those of f
    // along these ways, and its derivatives in v follow from F_v = F_eta^2 / 2.
    const Pack ez = load(batch.ez + i), eez = load(batch.eez + i), ezz = load(batch.ezz + i);
    const Pack m = v * ez * k, bend_z = eez + f.eee * m, twice_z = ezz + m * (eez + bend_z);
    const Pack peak_ez = ez * k, peak_eez = k * k * bend_z, peak_ezz = k * twice_z;
    store(batch.zz + i, load(batch.zz + i) + ez * m);
    store(batch.ez + i, peak_ez);
    store(batch.zp + i, g * peak_ez);
    store(batch.eez + i, peak_eez);
    store(batch.ezz + i, peak_ezz);
    store(batch.zzz + i, load(batch.zzz + i) + m * (twice_z + 2.0 * ezz + m * eez));
    store(batch.ezp + i, f.ee * k * peak_ez + g * peak_eez);
    store(batch.zzp + i, peak_ez * peak_ez + g * peak_ezz);
    store(batch.after_z + i, by_bend * bend_z);
  }

  Parameter v_;
  bool inflated_, floored_;
  std::unique_ptr<Density> given_rate_;
};

}  // namespace

std::unique_ptr<Density> joint_laplace_row(Parameter v, const Wrapper& wrapper, bool floored) {
  return std::make_unique<JointLaplaceRow>(v, wrapper, floored);
}

}  // namespace countmix
