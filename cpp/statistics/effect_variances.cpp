#include "statistics/effect_variances.hpp"

#include "likelihoods/modes.hpp"

namespace countmix {

Vector effect_variances(const Rows& given, const Settings& settings, const Vector& theta,
                        Workers& workers) {
  const Order order = given.cluster_order();
  const Rows rows = order.empty() ? given : given.take(order, workers);
  const Layout layout(rows, *settings.family);
  Modes modes(rows, *settings.family, workers);
  Vector variances = Vector::Constant(rows.size(), NAN);
  const auto density = settings.row_model(rows).at(layout.phi_of(theta));
  if (!modes.search(theta, *density, Modes::Accuracy::kExact)) return variances;
  modes.precision.invert();
  const Vector sorted = modes.precision.variances().rowwise().sum();
  order.empty() ? void(variances = sorted) : void(variances(order) = sorted);
  return variances;
}

}  // namespace countmix
