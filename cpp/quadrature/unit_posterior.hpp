#pragma once

#include "likelihoods/modes.hpp"
#include "numeric/rules.hpp"
#include "quadrature/effort.hpp"

namespace countmix {

// The slots of a unit's two effects in the random design; `outer` is -1 if there is only one.
struct Axes {
  Index inner, outer;
};

// How the rows fall into the independent units of quadrature.hpp.
struct Units {
  Axes axes{0, -1};
  std::vector<Index> first_parts;  // by unit, and then the number of parts
  Blocks blocks;                   // of units

  Units(const RandomDesign& design, Index block_rows);

  Range parts_of(Index unit) const { return {first_parts[unit], first_parts[unit + 1]}; }
};

// One unit's integral (see quadrature.hpp), and the posterior weights of its nodes. Nodes come in
// pairs of an outer and an inner one, the inner running fastest.
class UnitPosterior {
 public:
  enum Axis { kInner, kOuter };
  // The inner effect's nodes are centre + tilt * (outer - its centre) + scale * x.
  struct Part {
    Range rows;
    double centre, tilt, scale;
  };

  UnitPosterior(const Rows& rows, const Modes& modes, Axes axes, NodeChoice accuracy,
                const Density& density, Depth depth)
      : rows_(rows),
        modes_(modes),
        design_(modes.design),
        axes_(axes),
        accuracy_(accuracy),
        density_(density),
        depth_(depth) {}

  // The log-likelihood of the unit made of these leading clusters. The rest then describes it.
  double integrate(Range parts);

  const Effort& effort() const { return effort_; }  // over all units so far

  // Whether the counts are so large that rounding would spoil the variance of the score.
  bool is_sharp() const { return is_sharp_; }

  Axes axes() const { return axes_; }
  // The predictor that an axis's effect adds to.
  Role role(Axis axis) const { return roles_[axis]; }
  const std::vector<Part>& parts() const { return parts_; }
  Index nodes() const { return nodes_; }
  Index outer_count() const { return outer_rule_->size; }
  const double* outer_weights() const { return outer_weights_.data(); }
  const double* weights_given_outer(Index part) const { return &weights_[part * nodes_]; }

  // Sets `effects` to a part's nodes.
  void place_nodes(const Part& part);
  const double* effects(Axis axis) const { return effects_.col(axis).data(); }

  // Calls visit(row, the batch, where the row's nodes start in it), with the family's first and
  // second derivatives at the placed nodes.
  template <class Visit>
  void visit_derivatives(const Part& part, const Visit& visit) {
    visit_rows(part.rows, Depth::kHessian, !kept_,
               [&](Index row, Index at) { visit(row, *batch_, at); });
  }

 private:
  void adapt(Range parts);
  double integrate_to_tolerance();
  double apply_rules(const Rule& outer_rule, const Rule& inner_rule);

  // Calls visit(row, where its nodes start in the batch), with the family evaluated there.
  template <class Visit>
  void visit_rows(Range rows, Depth depth, bool evaluate, const Visit& visit) {
    const Index nodes = nodes_, step = capacity_ / nodes;
    const double *inner_nodes = effects_.col(kInner).data(),
                 *outer_nodes = effects_.col(kOuter).data();
    for (Index first = rows.begin; first < rows.end; first += step) {
      if (first > rows.begin || parts_.size() > 1) check_interruption();
      const Index last = std::min(rows.end, first + step);
      for (Index i = first, at = 0; evaluate && i < last; ++i, at += nodes) {
        const Pack y = splat(rows_.counts.y[i]), log_y = splat(rows_.counts.log_y[i]);
        for (Index k = 0; k < nodes; k += kLanes) {
          store(batch_->y + at + k, y);
          store(batch_->log_y + at + k, log_y);
        }
        for (const Predictor& predictor : rows_.predictors) {
          const Role role = predictor.role;
          const double fixed = modes_.fixed[role][i];
          const double inner = role == roles_[kInner] ? design_.loaded(i, axes_.inner) : 0;
          const double outer =
              two_axes_ && role == roles_[kOuter] ? design_.loaded(i, axes_.outer) : 0;
          double* input = batch_->input(role) + at;
          for (Index k = 0; k < nodes; k += kLanes)
            store(input + k, fixed + inner * load(inner_nodes + k) + outer * load(outer_nodes + k));
        }
      }
      if (evaluate) density_.evaluate(*batch_, (last - first) * nodes, depth);
      for (Index i = first; i < last; ++i) visit(i, (i - first) * nodes);
    }
  }

  const Rows& rows_;
  const Modes& modes_;
  const RandomDesign& design_;
  const Axes axes_;
  const NodeChoice accuracy_;
  const Density& density_;
  const Depth depth_;
  const bool two_axes_ = axes_.outer >= 0;
  const std::array<Role, 2> roles_{design_.slots[axes_.inner].role,
                                   design_.slots[two_axes_ ? axes_.outer : axes_.inner].role};

  std::vector<Part> parts_;
  double outer_centre_ = 0, outer_scale_ = 1, outer_spread_ = 0, inner_spread_ = 0,
         unit_weight_ = 0;

  const Rule *outer_rule_ = nullptr, *inner_rule_ = nullptr;
  Index nodes_ = 0, capacity_ = 0;
  Effort effort_;
  Matrix effects_;
  std::vector<double> weights_, outer_weights_, errors_;
  double outer_error_ = 0, inner_error_ = 0;
  std::unique_ptr<RowBatch> batch_;
  bool is_sharp_ = false;
  bool kept_ = false;  // whether the batch holds the whole unit's derivatives
};

}  // namespace countmix
