#include "postfit/totals.hpp"

#include "postfit/sensitivity.hpp"

namespace countmix {
namespace {

Totals totals_by_row(const Rows& rows, const Vector& rates, Workers& workers) {
  return sum_blocks(workers, row_blocks(rows.size()), [&](Range block) {
    Totals part;
    for (Index i = block.begin; i < block.end; ++i)
      part.add_unit(rows.counts.y[i], rows.weights ? rates[i] / rows.weights[i] : rates[i],
                    rows.weight(i));
    return part;
  });
}

Totals totals_by_unit(const Rows& rows, const Vector& rates, const Column<Code>& units) {
  const Index count = *std::max_element(units.data(), units.data() + rows.size()) + 1;
  Vector unit_counts = Vector::Zero(count), unit_rates = Vector::Zero(count);
  for (Index i = 0; i < rows.size(); ++i) {
    unit_counts[units[i]] += rows.weight(i) * rows.counts.y[i];
    unit_rates[units[i]] += rates[i];
  }
  Totals all;
  for (Index unit = 0; unit < count; ++unit) {
    if (unit_rates[unit] != 0) all.add_unit(unit_counts[unit], unit_rates[unit], 1);
  }
  return all;
}

// The slopes in both parts' coefficients, with posterior means that move as the modes do.
void fill_coefficient_slopes(FittedModel& model, const Vector& rates, Vector& gradient) {
  const Rows& rows = model.sorted_rows();
  const Layout layout(rows, model.family());
  ByRole<Vector> slopes;
  for (const Predictor& own : rows.predictors) slopes[own.role].setZero(rows.size());
  slopes[kCount] = rates;
  if (const ParameterBlock* zero = layout.find(kZero)) {
    const Vector zeta = zero->predictor->design.times(zero->of(model.theta()), model.workers());
    slopes[kZero] = -rates.array() / (1 + (-zeta.array()).exp());
  }
  if (!rows.groupings.empty()) add_slopes_through_modes(model, slopes);
  const Index block_rows = std::max(kBlockRows, layout.size);
  gradient = sum_blocks(model.workers(), row_blocks(rows.size(), block_rows), [&](Range block) {
    Vector part = Vector::Zero(layout.size);
    for (const ParameterBlock& own : layout.blocks) {
      if (!own.is_shared()) own.add_transposed(block, &slopes[own.role][block.begin], part.data());
    }
    return part;
  });
}

// A variance also widens the posteriors, which the modes do not show. There are few of them, so
// their slopes are differences.
void fill_variance_slopes(FittedModel& model, double total, Vector& gradient) {
  constexpr double kRelativeStep = 0.01, kLeastStep = 1e-3;
  const Rows& rows = model.sorted_rows();
  const Layout layout = model.layout();
  for (Index j = layout.phi >= 0 ? layout.phi : layout.first_loading; j < layout.size; ++j) {
    Vector moved = model.theta();
    if (moved[j] == 0) continue;  // on its boundary, where it has no error to pass on
    const double step = std::max(kRelativeStep * std::abs(moved[j]), kLeastStep);
    moved[j] += step;
    const auto means = find_cluster_means(rows, model.settings(), moved, model.workers());
    gradient[j] = (weighted_rates(rows, moved, means, model.workers()).sum() - total) / step;
  }
}

}  // namespace

void Totals::add_unit(double count, double rate, double copies) {
  const Eigen::Vector4d m(1, count * count, count * rate, rate * rate);
  rates += copies * rate;
  moments.noalias() += copies * m * m.transpose();
}

Totals& Totals::operator+=(const Totals& other) {
  rates += other.rates;
  moments += other.moments;
  return *this;
}

Totals totals(FittedModel& model, const Column<Code>& clusters) {
  const Rows& rows = model.rows();
  if (rows.size() == 0) return {};
  const Vector rates = weighted_rates(rows, model.theta(), model.cluster_means(), model.workers());
  if (clusters) return totals_by_unit(rows, rates, model.for_rows(clusters));
  if (rows.groupings.empty()) return totals_by_row(rows, rates, model.workers());
  const Index outermost = rows.outermost();
  return totals_by_unit(rows, rates,
                        rows.groupings[outermost < 0 ? rows.leading() : outermost].codes);
}

Vector rates_gradient(FittedModel& model) {
  const Rows& rows = model.sorted_rows();
  const bool grouped = !rows.groupings.empty();
  Vector gradient = Vector::Zero(model.theta().size());
  if (rows.size() == 0) return gradient;
  if (grouped && !model.joint_mode().found) return gradient.setConstant(NAN);
  const Vector rates = weighted_rates(rows, model.theta(), model.cluster_means(), model.workers());
  fill_coefficient_slopes(model, rates, gradient);
  if (grouped) fill_variance_slopes(model, rates.sum(), gradient);
  return gradient;
}

}  // namespace countmix
