#include "wrappers/row_model.hpp"

#include "families/olre_hermite.hpp"
#include "wrappers/joint_laplace.hpp"
#include "wrappers/log_link.hpp"

namespace countmix {

std::unique_ptr<Density> RowModel::at(double phi) const {
  const Parameter parameter = varies ? Parameter{} : phi;
  std::unique_ptr<Density> density;
  if (joint()) {
    density = joint_laplace_row(parameter, *wrapper, floored);
  } else if (family->has_row_effect && nodes > 0) {
    const auto make = [rule = &hermite_rule(nodes)](Pack v) { return OlreHermite{v, rule}; };
    density = wrapper->wrap(density_of(make, parameter), true);
  } else {
    density = wrapper->wrap(family->density(parameter), family->has_parameter);
  }
  return varies ? with_log_link(std::move(density), *this) : std::move(density);
}

}  // namespace countmix
