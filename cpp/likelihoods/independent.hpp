#pragma once

#include "likelihoods/likelihood.hpp"

namespace countmix {

// Rows without grouped effects: the log-likelihood is the sum of the family's.
class IndependentRows final : public BlockSum {
 public:
  using BlockSum::BlockSum;
  bool exact_hessian() const override { return !model_.joint(); }

 private:
  Sums add_up(const Vector& theta, const Density& density, Depth depth) override;
};

}  // namespace countmix
