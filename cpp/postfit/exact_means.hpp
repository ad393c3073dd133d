#pragma once

#include "likelihoods/modes.hpp"
#include "postfit/cluster_means.hpp"

namespace countmix {

// The means of clusters that have rows, by the likelihood's own adaptive quadrature about `modes`.
// The model has one grouping with up to two effects, or two nested intercepts.
void fill_exact_means(const Rows& rows, const Modes& modes, const Density& density,
                      const std::vector<Matrix>& lambdas, std::vector<ClusterMeans>& means,
                      Workers& workers);

}  // namespace countmix
