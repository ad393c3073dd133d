#include "likelihoods/quadrature.hpp"

#include "likelihoods/local_scores.hpp"
#include "likelihoods/node_ladder.hpp"

namespace countmix {
namespace {

constexpr double kErrorPerRow = 2e-10, kRoughErrorPerRow = 1e-5;
constexpr double kMostRowsCounted =
    500;  // a larger unit is allowed no more error than this many rows
constexpr Index kMostNodesInTwoDimensions = 160;
constexpr Index kBatchSize = 3072;  // row and node pairs that stay in the cache

// The rule's estimate is about right for the skewed posteriors that need many nodes, and far too
// high for the nearly normal ones that need few.
double error_scale(Index nodes) { return nodes <= 12 ? 1e-2 : nodes <= 16 ? 0.1 : 4; }

struct Normalised {
  double log_total, error;
};

// Turns log weights into probabilities.
Normalised normalise(double* weights, const HermiteRule& rule) {
  const Index count = padded(rule.size);
  const double top = *std::max_element(weights, weights + rule.size);
  Pack total{};
  for (Index k = 0; k < count; k += kLanes) {
    const Pack gap = load(weights + k) - top, weight = select(gap > -60.0, exp(gap), Pack{});
    store(weights + k, weight);
    total += weight;
  }
  const double scale = 1 / sum(total);
  for (Index k = 0; k < count; k += kLanes) store(weights + k, scale * load(weights + k));
  const double a = dot_packs(weights, rule.last.data(), count);
  const double b = dot_packs(weights, rule.next_to_last.data(), count);
  return {top - std::log(scale), error_scale(rule.size) * (a * a + b * b)};
}

}  // namespace

// The work on one block of units.
class Quadrature::Pass {
 public:
  Pass(const Quadrature& owner, const Density& density, Depth depth)
      : sums(owner.zero_sums(depth)),
        q_(owner),
        rows_(owner.rows_),
        layout_(owner.layout_),
        design_(owner.modes_.design),
        density_(density),
        depth_(depth),
        two_axes_(owner.outer_slot_ >= 0),
        inner_scores_(rows_, layout_),
        outer_scores_(rows_, layout_) {
    for (const Loading& loading : layout_.loadings) {
      const bool inner =
          design_.first_slots[loading.grouping] + loading.column == owner.inner_slot_;
      loadings_.push_back(
          {&rows_.groupings[loading.grouping].effects[loading.row], inner ? kInner : kOuter});
    }
  }

  void add_units(Range units) {
    tile_.begin = tile_.end = design_.starts[q_.first_parts_[units.begin]];
    for (Index unit = units.begin; unit < units.end; ++unit) {
      if (two_axes_) q_.workers_.check();
      adapt({q_.first_parts_[unit], q_.first_parts_[unit + 1]});
      sums.value += q_.nodes_ > 0 ? integrate(q_.nodes_, q_.nodes_) : integrate_to_tolerance();
      if (depth_ != Depth::kValue) add_moments();
    }
    if (tile_.size() > 0) flush();
  }

  Sums sums;

 private:
  enum Axis { kInner, kOuter };
  struct AxisLoading {
    const Effect* effect;
    Axis axis;
  };
  // The inner effect's nodes are centre + tilt * (outer - its centre) + scale * x.
  struct Part {
    Range rows;
    double centre, tilt, scale;
  };

  // Centres and scales the nodes by the normal approximation at the joint mode.
  void adapt(Range parts) {
    constexpr double kLeastCurvature = 0.3;  // for families that are not log-concave
    const Modes& modes = q_.modes_;
    const double* inner = design_.loaded.col(q_.inner_slot_).data();
    const double* outer = two_axes_ ? design_.loaded.col(q_.outer_slot_).data() : inner;
    const Range unit = design_.rows_of(parts);
    double outer_curvature = 1, outer_square = 0;
    inner_spread_ = unit_weight_ = 0;
    parts_.clear();
    for (Index j = parts.begin; j < parts.end; ++j) {
      const Range rows = design_.rows_of({j, j + 1});
      double curvature = 1, cross = 0, square = 0;
      for (Index i = rows.begin; i < rows.end; ++i) {
        curvature += modes.weights[i] * inner[i] * inner[i];
        square += inner[i] * inner[i];
        unit_weight_ += rows_.weight(i);
        if (!two_axes_) continue;
        cross += modes.weights[i] * inner[i] * outer[i];
        outer_curvature += modes.weights[i] * outer[i] * outer[i];
      }
      const double variance = 1 / std::max(curvature, kLeastCurvature), tilt = -cross * variance;
      outer_curvature += cross * tilt;
      for (Index i = rows.begin; two_axes_ && i < rows.end; ++i) {
        outer_square += (outer[i] + tilt * inner[i]) * (outer[i] + tilt * inner[i]);
      }
      inner_spread_ =
          std::max(inner_spread_, std::sqrt(variance * square / static_cast<double>(rows.size())));
      parts_.push_back({rows, modes.u[design_.slots[q_.inner_slot_].entry(rows.begin)], tilt,
                        std::sqrt(variance)});
    }
    if (!two_axes_) return;
    outer_centre_ = modes.u[design_.slots[q_.outer_slot_].entry(unit.begin)];
    outer_scale_ = 1 / std::sqrt(std::max(outer_curvature, kLeastCurvature));
    outer_spread_ = outer_scale_ * std::sqrt(outer_square / static_cast<double>(unit.size()));
  }

  // The error estimates are far too high for a posterior with a heavy tail, so agreement with the
  // rule before also ends the climb.
  double integrate_to_tolerance() {
    const double tolerance = q_.error_per_row() * std::min(unit_weight_, kMostRowsCounted);
    const Index most = two_axes_ ? kMostNodesInTwoDimensions : kMaxNodes;
    const double care = q_.rough_ ? 0.3 : 1;
    NodeLadder outer(care * outer_spread_, most), inner(care * inner_spread_, most);
    for (double previous = INFINITY;;) {
      const double value = integrate(outer.size(), inner.size());
      if (!(std::abs(value - previous) > tolerance / 4)) return value;
      const bool outer_climbed = outer.climb(outer_error_, tolerance);
      if (!inner.climb(inner_error_, tolerance) && !outer_climbed) return value;
      previous = value;
    }
  }

  // The unit's log-likelihood. Leaves the outer nodes' posterior weights, and each part's given
  // them.
  double integrate(Index outer_nodes, Index inner_nodes) {
    outer_rule_ = &hermite_rule(two_axes_ ? outer_nodes : 1);
    inner_rule_ = &hermite_rule(inner_nodes);
    const Index outer_count = outer_rule_->size, span = padded(inner_nodes);
    nodes_ = outer_count * span;
    if (nodes_ > capacity_)
      batch_ = std::make_unique<RowBatch>(capacity_ = std::max(nodes_, kBatchSize));
    if (effects_.rows() < nodes_) effects_.resize(nodes_, 2), moments_.resize(nodes_, 6);
    weights_.resize(parts_.size() * nodes_);
    outer_weights_ = outer_rule_->log_weights;
    errors_.assign(outer_count, 0);
    kept_ = depth_ != Depth::kValue && parts_.size() == 1 &&
            parts_[0].rows.size() * nodes_ <= capacity_;
    double log_scales = two_axes_ ? std::log(outer_scale_) : 0;
    double* weights = weights_.data();
    for (const Part& part : parts_) {
      place_nodes(part);
      for (Index k = 0; k < nodes_; k += span) {
        for (Index l = 0; l < span; l += kLanes) {
          const Pack u = load(&effects_(k + l, kInner));
          store(weights + k + l, load(&inner_rule_->log_weights[l]) - 0.5 * u * u);
        }
      }
      visit_rows(part.rows, kept_ ? Depth::kHessian : Depth::kValue, true,
                 [&](Index row, Index at) {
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

  void place_nodes(const Part& part) {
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

  // Calls visit(row, where its nodes start in the batch), with the family evaluated there.
  template <class Visit>
  void visit_rows(Range rows, Depth depth, bool evaluate, const Visit& visit) {
    const Index nodes = nodes_, step = capacity_ / nodes;
    const double *inner_nodes = effects_.col(kInner).data(),
                 *outer_nodes = effects_.col(kOuter).data();
    for (Index first = rows.begin; first < rows.end; first += step) {
      const Index last = std::min(rows.end, first + step);
      for (Index i = first, at = 0; evaluate && i < last; ++i, at += nodes) {
        const double inner = design_.loaded(i, q_.inner_slot_), fixed = q_.modes_.fixed[i];
        const double outer = two_axes_ ? design_.loaded(i, q_.outer_slot_) : 0;
        const Pack y = splat(rows_.counts.y[i]), log_y = splat(rows_.counts.log_y[i]);
        for (Index k = 0; k < nodes; k += kLanes) {
          store(batch_->y + at + k, y);
          store(batch_->log_y + at + k, log_y);
          store(batch_->eta + at + k,
                fixed + inner * load(inner_nodes + k) + outer * load(outer_nodes + k));
        }
        if (inflated_) std::fill_n(batch_->zeta + at, nodes, q_.modes_.zeta[i]);
      }
      if (evaluate) density_.evaluate(*batch_, (last - first) * nodes, depth);
      for (Index i = first; i < last; ++i) visit(i, (i - first) * nodes);
    }
  }

  // Hessian = E(the rows' Hessians) + Var(score). Parts are independent given the outer effect, so
  // the variance is theirs given it, plus that of the sum of their means.
  void add_moments() {
    const Index outer_count = outer_rule_->size, span = padded(inner_rule_->size);
    if (two_axes_) outer_scores_.reset(padded(outer_count));
    const double* given_outer = weights_.data();
    for (const Part& part : parts_) {
      if (parts_.size() > 1) place_nodes(part);
      weigh_nodes(given_outer, span);
      inner_scores_.reset(nodes_);
      visit_rows(part.rows, Depth::kHessian, !kept_,
                 [&](Index row, Index at) { add_row(row, at); });
      for (Index k = 0; k < std::ssize(loadings_); ++k) {
        double* score = inner_scores_.of(layout_.first_loading + k);
        const double* u = effects_.col(loadings_[k].axis).data();
        for (Index l = 0; l < nodes_; l += kLanes) store(score + l, load(score + l) * load(u + l));
        sums.gradient[layout_.first_loading + k] += dot_packs(score, moments_.data(), nodes_);
      }
      for (Index slot = 0; slot < inner_scores_.size(); ++slot) {
        double* means = two_axes_ ? outer_scores_.of(inner_scores_.parameter(slot)) : nullptr;
        for (Index k = 0; k < outer_count; ++k) {
          const double mean =
              centre(inner_scores_.at(slot) + k * span, given_outer + k * span, span);
          if (means) means[k] += mean;
        }
      }
      inner_scores_.add_outer_products(moments_.data(), sums.hessian);
      given_outer += nodes_;
    }
    if (!two_axes_) return;
    for (Index slot = 0; slot < outer_scores_.size(); ++slot) {
      centre(outer_scores_.at(slot), outer_weights_.data(), padded(outer_count));
    }
    outer_scores_.add_outer_products(outer_weights_.data(), sums.hessian);
  }

  static double centre(double* values, const double* weights, Index count) {
    const double mean = dot_packs(values, weights, count);
    for (Index k = 0; k < count; k += kLanes) store(values + k, load(values + k) - mean);
    return mean;
  }

  // Columns: the posterior weight; times each axis's effect; times each product of two.
  void weigh_nodes(const double* given_outer, Index span) {
    for (Index k = 0; k < outer_rule_->size; ++k) {
      for (Index l = k * span; l < (k + 1) * span; l += kLanes) {
        const Pack w = outer_weights_[k] * load(given_outer + l);
        const Pack a = load(&effects_(l, kInner)), b = load(&effects_(l, kOuter));
        Index column = 0;
        for (const Pack& value : {w, w * a, w * b, w * a * a, w * a * b, w * b * b})
          store(&moments_(l, column++), value);
      }
    }
  }

  void add_row(Index row, Index at) {
    const RowBatch& terms = *batch_;
    const auto mean = [&](const double* values, Index moment = 0) {
      return dot_packs(values + at, moments_.col(moment).data(), nodes_);
    };
    const Index i = tile_.size(), phi = layout_.phi;
    const double weight = rows_.weight(row);
    inner_scores_.add_row(row, weight, terms.e + at, terms.z + at);
    means_.e[i] = mean(terms.e);
    means_.ee[i] = mean(terms.ee);
    if (phi >= 0) {
      inner_scores_.add(phi, weight, terms.p + at);
      means_.p[i] = mean(terms.p);
      means_.pp[i] = mean(terms.pp);
      means_.ep[i] = mean(terms.ep);
    }
    if (inflated_) {
      means_.z[i] = mean(terms.z);
      means_.zz[i] = mean(terms.zz);
      means_.ez[i] = mean(terms.ez);
      means_.pz[i] = mean(terms.pz);
    }
    // A loading moves eta by its effect's column times its axis's u.
    for (Index k = 0; k < std::ssize(loadings_); ++k) {
      const auto [effect, axis] = loadings_[k];
      const Index parameter = layout_.first_loading + k;
      const double z = weight * effect->at(row);
      inner_scores_.add(parameter, z, terms.e + at);
      by_eta_[k][i] = z * mean(terms.ee, 1 + axis);
      if (inflated_) by_zeta_[k][i] = z * mean(terms.ez, 1 + axis);
      if (phi >= 0) sums.hessian.lower(parameter, phi) += z * mean(terms.ep, 1 + axis);
      for (Index l = 0; l <= k; ++l) {
        sums.hessian.lower(parameter, layout_.first_loading + l) +=
            z * loadings_[l].effect->at(row) * mean(terms.ee, 3 + axis + loadings_[l].axis);
      }
      if (q_.scores_) q_.loading_score(row, k) = z * mean(terms.e, 1 + axis);
    }
    if (++tile_.end - tile_.begin == kTile) flush();
  }

  void flush() {
    q_.add_derivatives(tile_, means_, sums);
    for (Index k = 0; k < std::ssize(loadings_); ++k) {
      q_.add_hessian_row(tile_, layout_.first_loading + k, by_eta_[k], by_zeta_[k], sums.hessian);
    }
    tile_.begin = tile_.end;
  }

  const Quadrature& q_;
  const Rows& rows_;
  const Layout& layout_;
  const RandomDesign& design_;
  const Density& density_;
  const Depth depth_;
  const bool two_axes_, inflated_ = rows_.inflated();
  std::vector<AxisLoading> loadings_;

  std::vector<Part> parts_;
  double outer_centre_ = 0, outer_scale_ = 0, outer_spread_ = 0, inner_spread_ = 0,
         unit_weight_ = 0;

  const HermiteRule *outer_rule_ = nullptr, *inner_rule_ = nullptr;
  Index nodes_ = 0, capacity_ = 0;  // pairs of nodes, the inner running fastest
  Matrix effects_, moments_;
  std::vector<double> weights_, outer_weights_, errors_;
  double outer_error_ = 0, inner_error_ = 0;
  std::unique_ptr<RowBatch> batch_;
  bool kept_ = false;  // whether the batch holds the whole unit's derivatives

  LocalScores inner_scores_, outer_scores_;
  Range tile_{};  // the rows whose posterior means wait below
  RowBatch means_{kTile};
  double by_eta_[3][kTile], by_zeta_[3][kTile];
};

bool Quadrature::allows(const Rows& rows) {
  const std::vector<Grouping>& groupings = rows.groupings;
  if (groupings.size() == 1) return groupings[0].width() <= 2;
  return groupings.size() == 2 && groupings[0].width() == 1 && groupings[1].width() == 1 &&
         rows.outermost() >= 0;
}

Quadrature::Quadrature(Rows rows, RowModel model, Index nodes, bool rough, Workers& workers)
    : BlockSum(std::move(rows), model, workers),
      nodes_(nodes),
      rough_(rough),
      modes_(rows_, layout_, workers) {
  const RandomDesign& design = modes_.design;
  const bool nested = rows_.groupings.size() == 2;
  if (design.width() == 2) {
    outer_slot_ = nested ? 1 : 0;
    inner_slot_ = 1 - outer_slot_;
  }
  std::vector<Index> unit_starts;
  for (Index j = 0; j <= design.clusters(); ++j) {
    const Index row = design.starts[j];
    if (nested && j > 0 && j < design.clusters() &&
        design.slots[1].entry(row) == design.slots[1].entry(row - 1))
      continue;
    first_parts_.push_back(j);
    unit_starts.push_back(row);
  }
  blocks_ = cluster_blocks(unit_starts, block_rows() / (outer_slot_ < 0 ? 4 : 16));
}

double Quadrature::error_per_row() const { return rough_ ? kRoughErrorPerRow : kErrorPerRow; }

double Quadrature::noise(double value) const {
  return BlockSum::noise(value) + error_per_row() * (100 + rows_.counts.total_weight);
}

Sums Quadrature::add_up(const Vector& theta, const Density& density, Depth depth) {
  const auto accuracy = nodes_ > 0 ? Modes::Accuracy::kExact : Modes::Accuracy::kRough;
  if (!modes_.search(theta, density, accuracy)) return {NAN, {}, {}};
  return sum_blocks(workers_, blocks_, [&](Range units) {
    Pass pass(*this, density, depth);
    pass.add_units(units);
    return std::move(pass.sums);
  });
}

}  // namespace countmix
