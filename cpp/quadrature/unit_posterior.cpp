#include "quadrature/unit_posterior.hpp"

#include "quadrature/node_ladder.hpp"
#include "quadrature/node_weights.hpp"

namespace countmix {
namespace {

constexpr double kMostRowsCounted =
    500;  // a larger unit is allowed no more error than this many rows
constexpr Index kManyNodes = 40 * 40, kEnoughNodes = 200 * 200;  // over both axes
// Rounding puts a relative error of some 1e-15 * curvature * sqrt(weight) into a unit's Hessian.
constexpr double kSharp = 1e10;
constexpr Index kBatchSize = 3072;  // row and node pairs that stay in the cache
// With an effect in each part, leaving the cache costs less than evaluating a unit's rows twice.
constexpr Index kTwoPartBatchSize = 4 * kBatchSize;

}  // namespace

Units::Units(const RandomDesign& design, Index block_rows) {
  const bool nested = design.first_slots.size() == 2;
  if (design.width() == 2) axes = nested ? Axes{0, 1} : Axes{1, 0};
  std::vector<Index> unit_starts;
  for (Index j = 0; j <= design.clusters(); ++j) {
    const Index row = design.starts[j];
    if (nested && j > 0 && j < design.clusters() &&
        design.slots[1].entry(row) == design.slots[1].entry(row - 1))
      continue;
    first_parts.push_back(j);
    unit_starts.push_back(row);
  }
  blocks = cluster_blocks(unit_starts, block_rows / (axes.outer < 0 ? 4 : 16));
}

double UnitPosterior::integrate(Range parts) {
  adapt(parts);
  if (accuracy_.nodes == 0) return integrate_to_tolerance();
  return apply_rules(hermite_rule(accuracy_.nodes), hermite_rule(accuracy_.nodes));
}

// Centres and scales the nodes by the normal approximation at the joint mode.
void UnitPosterior::adapt(Range parts) {
  constexpr double kLeastCurvature = 0.3;  // for families that are not log-concave
  const RandomDesign::Slot inner = design_.slots[axes_.inner],
                           outer = design_.slots[two_axes_ ? axes_.outer : axes_.inner];
  const Vector& inner_weights = modes_.weights.of(inner.role, inner.role);
  const Vector& cross_weights = modes_.weights.of(inner.role, outer.role);
  const Vector& outer_weights = modes_.weights.of(outer.role, outer.role);
  const Range unit = design_.rows_of(parts);
  double outer_curvature = 1, outer_square = 0, total_weight = 0, total_curvature = 0;
  inner_spread_ = unit_weight_ = 0;
  parts_.clear();
  for (Index j = parts.begin; j < parts.end; ++j) {
    const Range rows = design_.rows_of({j, j + 1});
    double curvature = 1, cross = 0, square = 0;
    for (Index i = rows.begin; i < rows.end; ++i) {
      const double a = inner.loaded(i), b = outer.loaded(i);
      curvature += inner_weights[i] * a * a;
      square += a * a;
      unit_weight_ += rows_.weight(i);
      total_weight += std::max(inner_weights[i], outer_weights[i]);
      total_curvature += inner_weights[i] * a * a + outer_weights[i] * b * b;
      if (!two_axes_) continue;
      cross += cross_weights[i] * a * b;
      outer_curvature += outer_weights[i] * b * b;
    }
    const double variance = 1 / std::max(curvature, kLeastCurvature), tilt = -cross * variance;
    outer_curvature += cross * tilt;
    for (Index i = rows.begin; two_axes_ && i < rows.end; ++i) {
      const double own = outer.loaded(i), carried = tilt * inner.loaded(i);
      outer_square +=
          own * own + carried * carried + (inner.role == outer.role) * 2 * own * carried;
    }
    inner_spread_ =
        std::max(inner_spread_, std::sqrt(variance * square / static_cast<double>(rows.size())));
    parts_.push_back({rows, modes_.u[inner.entry(rows.begin)], tilt, std::sqrt(variance)});
  }
  is_sharp_ = total_curvature * std::sqrt(std::abs(total_weight)) > kSharp;
  if (!two_axes_) return;
  outer_centre_ = modes_.u[outer.entry(unit.begin)];
  outer_scale_ = 1 / std::sqrt(std::max(outer_curvature, kLeastCurvature));
  outer_spread_ = outer_scale_ * std::sqrt(outer_square / static_cast<double>(unit.size()));
}

double UnitPosterior::integrate_to_tolerance() {
  // Two effects together reach rates at which a zero is put down to the zero part. That gives the
  // posterior a shoulder, and the small rules then understate their error about tenfold.
  constexpr double kShoulderMargin = 0.1;
  const bool has_shoulder = two_axes_ && roles_[kInner] == roles_[kOuter] && rows_.find(kZero);
  const double tolerance = (has_shoulder ? kShoulderMargin : 1) * accuracy_.error_per_row() *
                           std::min(unit_weight_, kMostRowsCounted);
  const double care = accuracy_.rough ? 0.3 : 1;
  // No tail outlasts the prior's.
  constexpr double kPriorReach = 6.5;
  double reach = 0;
  for (const Part& part : parts_) {
    const double shifted = std::abs(part.centre) + 3 * std::abs(part.tilt) * outer_scale_;
    reach = std::max(reach, (kPriorReach + shifted) / part.scale);
  }
  NodeLadder inner(care * inner_spread_, reach);
  NodeLadder outer(care * outer_spread_, (kPriorReach + std::abs(outer_centre_)) / outer_scale_);
  for (double previous = INFINITY;;) {
    const double value = apply_rules(outer.rule(), inner.rule());
    if (!std::isfinite(value)) return value;
    outer.judge(outer_error_, std::abs(value - previous));
    inner.judge(inner_error_, std::abs(value - previous));
    const double error = std::max(outer.error(), inner.error());
    if (error <= tolerance) return value;
    // An axis that is far the better one leaves the nodes to the other.
    const double bar = nodes_ > kManyNodes ? std::max(tolerance, 1e-3 * error) : tolerance;
    const bool outer_climbed = outer.climb(bar, kEnoughNodes / inner_rule_->size);
    if (!inner.climb(bar, kEnoughNodes / outer.rule().size) && !outer_climbed) {
      effort_.shortfall += error;
      return error > kHopelessError && depth_ != Depth::kValue ? NAN : value;
    }
    previous = value;
  }
}

// The unit's log-likelihood. Leaves the outer nodes' posterior weights, and each part's given
// them.
double UnitPosterior::apply_rules(const Rule& outer_rule, const Rule& inner_rule) {
  outer_rule_ = two_axes_ ? &outer_rule : &hermite_rule(1);
  inner_rule_ = &inner_rule;
  const Index outer_count = outer_rule_->size, span = padded(inner_rule.size);
  nodes_ = outer_count * span;
  if (nodes_ > capacity_) {
    capacity_ = std::max(nodes_, roles_[kInner] == roles_[kOuter] ? kBatchSize : kTwoPartBatchSize);
    batch_ = std::make_unique<RowBatch>(capacity_);
  }
  if (effects_.rows() < nodes_) effects_.resize(nodes_, 2);
  weights_.resize(parts_.size() * nodes_);
  outer_weights_ = outer_rule_->log_weights;
  errors_.assign(outer_count, 0);
  kept_ =
      depth_ != Depth::kValue && parts_.size() == 1 && parts_[0].rows.size() * nodes_ <= capacity_;
  double log_scales = two_axes_ ? std::log(outer_scale_) : 0;
  double* weights = weights_.data();
  for (const Part& part : parts_) {
    if (nodes_ > kManyNodes && accuracy_.nodes == 0) effort_.strain += nodes_ * part.rows.size();
    place_nodes(part);
    for (Index k = 0; k < nodes_; k += span) {
      for (Index l = 0; l < span; l += kLanes) {
        const Pack u = load(&effects_(k + l, kInner));
        store(weights + k + l, load(&inner_rule_->log_weights[l]) - 0.5 * u * u);
      }
    }
    visit_rows(part.rows, kept_ ? Depth::kHessian : Depth::kValue, true, [&](Index row, Index at) {
      const double weight = rows_.weight(row), *value = batch_->value + at;
      for (Index k = 0; k < nodes_; k += kLanes)
        store(weights + k, load(weights + k) + weight * load(value + k));
    });
    for (Index k = 0; k < outer_count; ++k) {
      const Normalised inner = normalise(weights + k * span, *inner_rule_);
      outer_weights_[k] += inner.log_total;
      errors_[k] += inner.error;
    }
    log_scales += std::log(part.scale);
    weights += nodes_;
  }
  if (!two_axes_) {
    inner_error_ = errors_[0];
    return log_scales + std::exchange(outer_weights_[0], 1.0);
  }
  for (Index k = 0; k < outer_count; ++k)
    outer_weights_[k] -= 0.5 * std::pow(effects_(k * span, kOuter), 2);
  const Normalised outer = normalise(outer_weights_.data(), *outer_rule_);
  outer_error_ = outer.error;
  inner_error_ = dot(outer_weights_.data(), errors_.data(), outer_count);
  return log_scales + outer.log_total;
}

void UnitPosterior::place_nodes(const Part& part) {
  const Index span = padded(inner_rule_->size);
  for (Index k = 0; k < outer_rule_->size; ++k) {
    const double away = outer_scale_ * outer_rule_->nodes[k];
    for (Index l = 0; l < span; l += kLanes) {
      store(&effects_(k * span + l, kOuter), splat(outer_centre_ + away));
      store(&effects_(k * span + l, kInner),
            part.centre + part.tilt * away + part.scale * load(&inner_rule_->nodes[l]));
    }
  }
}

}  // namespace countmix
