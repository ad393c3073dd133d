#pragma once

#include "conditioning/basis.hpp"
#include "conditioning/problem.hpp"

namespace countmix {

// Over the user's coefficients.
struct Separation {
  Vector direction;
  Sparse null_space;
  Index rows;
};

// The user's theta has no reference levels, and its coefficients are in the formula's order.
// This matrix takes a theta laid out by the designs' columns to it; its transpose goes back.
Sparse user_order(const Rows& rows, const Family& family);

// A problem ready for the optimiser, and the way back to the user's parameters.
struct Prepared {
  Problem problem;
  Sparse to_user;     // the user's theta from the problem's
  Flags aliased;      // over the user's theta
  Sparse null_space;  // of the count design
  std::optional<Separation> separation;
  std::vector<Matrix> mixes;  // of each predictor's basis

  // The problem's theta from the user's.
  Vector working(const Vector& user_theta) const;
};

// Drops aliased columns, sets separated rows aside, conditions the designs and sorts the rows.
Prepared prepare(const Rows& rows, const Settings& settings, Workers& workers);

}  // namespace countmix
