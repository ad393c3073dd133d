#pragma once

#include "wrappers/wrapper.hpp"

namespace countmix {

// The whole distribution of a row: a family, its wrapper, and how its row effect is integrated.
struct RowModel {
  const Family* family;
  const Wrapper* wrapper = &find_wrapper("none");
  bool varies = false;  // whether a predictor gives each row its own parameter
  Index nodes = 0;      // for the row effect: 0 is exact, 1 is Laplace
  bool grouped = false;
  bool floored = false;  // see poles.hpp

  // Whether the density has `after` terms. One Laplace approximation inside a mixture, or inside
  // another, is not the joint approximation. Truncation needs the row effect integrated first.
  bool joint() const {
    return family->has_row_effect && nodes == 1 && !wrapper->truncates &&
           (wrapper->is_mixture() || grouped);
  }
  // Whether a row's likelihood can have a finite limit as its mean grows.
  bool levels_off() const { return family->levels_off || wrapper->is_mixture(); }

  // `phi` is the parameter of all rows, and is not used if that varies.
  std::unique_ptr<Density> at(double phi) const;
};

}  // namespace countmix
