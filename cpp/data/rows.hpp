// Everything that a likelihood reads, row by row. Copies are cheap and share the columns.
#pragma once

#include "data/counts.hpp"
#include "data/design.hpp"
#include "data/grouping.hpp"

namespace countmix {

struct Rows {
  Counts counts;
  Design design;
  Design zero_design;              // dense; no columns without zero inflation
  Column<double> offset, weights;  // either may be empty
  std::vector<Grouping> groupings;
  Column<Code> clusters;  // for robust errors; empty if each row is its own

  Index size() const { return design.rows; }
  double weight(Index row) const { return weights ? weights[row] : 1.0; }
  bool inflated() const { return zero_design.width() > 0; }

  Rows take(const Order& order, Workers& workers) const;

  // The number of effects in the groupings before this one.
  Index first_effect(Index grouping) const;
  // The grouping with the most random effects, whose block of their precision is eliminated first.
  Index leading() const;
  // The grouping that contains all the others, or -1 if there are none or some are crossed.
  Index outermost() const;
  // An order that brings together the rows of each level of the leading and of the outermost
  // grouping, as likelihoods need them. Empty if they are together already.
  Order cluster_order() const;
  Rows in_cluster_order(Workers& workers) const;
};

}  // namespace countmix
