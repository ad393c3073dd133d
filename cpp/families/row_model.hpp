#pragma once

#include "families/family.hpp"

namespace countmix {

// A family together with how its row effect is integrated and whether zeros are inflated.
struct RowModel {
  const Family* family;
  Index nodes = 0;  // for the row effect: 0 is exact, 1 is Laplace
  bool inflated = false;
  bool grouped = false;
  bool floored = false;  // see poles.hpp

  // Whether the density has `after` terms. One Laplace approximation inside a mixture, or inside
  // another, is not the joint approximation.
  bool joint() const { return family->has_row_effect && nodes == 1 && (inflated || grouped); }

  std::unique_ptr<Density> at(double phi) const;
};

}  // namespace countmix
