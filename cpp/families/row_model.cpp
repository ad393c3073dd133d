#include "families/row_model.hpp"

#include "families/joint_laplace.hpp"
#include "families/olre_hermite.hpp"
#include "families/zero_inflation.hpp"

namespace countmix {

std::unique_ptr<Density> RowModel::at(double phi) const {
  if (joint()) return joint_laplace_row(phi, inflated, floored);
  std::unique_ptr<Density> density;
  if (family->has_row_effect && nodes > 0) {
    density = std::make_unique<DensityOf<OlreHermite>>(OlreHermite{phi, &hermite_rule(nodes)});
  } else {
    density = family->density(phi);
  }
  return inflated ? zero_inflated(std::move(density), family->has_parameter) : std::move(density);
}

}  // namespace countmix
