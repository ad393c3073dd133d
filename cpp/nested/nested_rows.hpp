#pragma once

#include "nested/nested_effects.hpp"

namespace countmix {

// Rows of any family under nested random intercepts.
class NestedRows final : public BlockSum {
 public:
  NestedRows(Rows rows, RowModel model, NodeChoice accuracy, Workers& workers);

  double noise(double value) const override { return BlockSum::noise(value) + effects_.noise(); }

 private:
  Sums add_up(const Vector& theta, const Density& density, Depth depth) override;
  Sums add_block(Range block, const Vector& theta, const Density& density, Depth depth);

  NestedEffects effects_;
  const Blocks blocks_;
};

}  // namespace countmix
