#pragma once

#include "likelihoods/likelihood.hpp"

namespace countmix {

// For both kinds of nodes, 0 is exact and 1 is Laplace. Where quadrature cannot integrate the
// grouped effects, 0 is expectation propagation.
struct Settings {
  const Family* family;
  const Wrapper* wrapper = &find_wrapper("none");
  Index row_nodes = 0, group_nodes = 0;
  bool floored = false;  // the Laplace approximation, as in families/poles.hpp
  bool rough = false;    // quadrature need only be good enough for starting values
  // Under expectation propagation, counting through all the groupings; -1 is the sparsest.
  Index exact_effect = -1;
  // Whether a fit with a given number of nodes spends one exact evaluation to find its error.
  bool judged = false;
  // That of each smooth curve, by predictor. Empty if it is still to be chosen.
  ByRole<Vector> smoothness = {};

  // Throws std::invalid_argument if the rows' predictors are not those of this model.
  RowModel row_model(const Rows& rows) const;
  // The same model, with every random effect integrated exactly.
  Settings exact() const { return {family, wrapper}; }
};

// Whether the rows tell of their cluster's effect only through its total count and total rate.
bool totals_suffice(const Rows& rows, const Settings& settings);

// Whether the grouped effects can be integrated exactly, by a product rule or by recursion.
bool allows_exact_integral(const Rows& rows);

// Whether the likelihood is that of expectation propagation.
bool is_propagated(const Rows& rows, const Settings& settings);

// The floored Laplace approximation, in place of the plain one or of expectation propagation.
Settings with_floor(const Rows& rows, Settings settings);

// The cheapest likelihood that does what the settings ask. The rows must be in cluster order.
std::unique_ptr<Likelihood> make_likelihood(const Rows& rows, const Settings& settings,
                                            Workers& workers);

}  // namespace countmix
