// A model as the optimiser sees it: rows in cluster order, in a well-conditioned basis.
#pragma once

#include <cstdint>

#include "fitting/penalty.hpp"
#include "likelihoods/choice.hpp"

namespace countmix {

// The parts of a model that can vanish, as bits: phi, zero inflation, then each effect of each
// grouping in turn.
using Parts = std::uint64_t;
inline constexpr Parts kPhi = 1, kZeros = 2, kFirstEffect = 4;

struct Whole;

struct Problem {
  Rows rows;
  Settings settings;
  Flags held;  // over theta
  // Each parameter's place in the theta of the full model that this one is nested in, and its part
  // (0 for beta). A loading belongs to the effect of its row.
  std::vector<Index> places;
  std::vector<Parts> parts;
  Vector zero_constant;  // zero-part coefficients that make zeta 1; empty if there are none
  Parts dropped = 0;     // what it lacks of the full model
  std::shared_ptr<const Whole> whole;  // if `rows` are only a pilot
  std::optional<Penalty> penalty;      // for a point of a profile; on the full model's theta

  // `held_columns` covers the count design and then the zero design.
  Problem(Rows rows, Settings settings, const Flags& held_columns, Workers& workers);

  Layout layout() const { return {rows, *settings.family}; }
  Index size() const;
  // Rows, each counted as often as its weight.
  double observations() const;
  std::unique_ptr<Objective> objective(Workers& workers) const;
  Constraints constraints() const;
  Parts optional_parts() const;
  bool is_approximate() const {
    return rows.groupings.empty() ? settings.row_nodes == 1 && settings.family->has_row_effect
                                  : settings.group_nodes == 1;
  }
  // Quadrature over two effects, which costs the square of its nodes.
  bool is_costly() const { return settings.group_nodes != 1 && layout().loadings.size() > 1; }

  // The model nested in this one that lacks these parts.
  Problem without(Parts lacking, Workers& workers) const;
  // A spread-out sample of rows or clusters, if the rows are many and the sample identifies beta.
  std::optional<Problem> sample(Workers& workers) const;
  // This model's theta for the estimate of one nested in it, with zeros for what that lacks.
  Vector embed(const Problem& nested, const Vector& theta) const;
  // With this logit of a structural zero in every row, if the zero part can express that.
  Vector with_zero_logit(Vector theta, double logit) const;
};

}  // namespace countmix
