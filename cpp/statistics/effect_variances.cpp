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
  Matrix products;
  modes.precision.invert(products);
  for (Index i = 0; i < rows.size(); ++i)
    variances[order.empty() ? i : order[i]] = products.row(i).dot(modes.design.loaded.row(i));
  return variances;
}

}  // namespace countmix
