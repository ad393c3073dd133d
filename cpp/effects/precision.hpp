// H = I + (Z Lambda)' W (Z Lambda), the curvature of the penalised log-likelihood in u:
//
//     [ H11  H12 ]    H11 is block diagonal, a block L L' for each leading cluster.
//     [ H21  H22 ]    E = L^-1 H12 has a column (a link) for each other effect that the cluster's
//                     rows touch, and S = H22 - E'E is the Schur complement.
#pragma once

#include "effects/random_design.hpp"
#include "effects/schur.hpp"

namespace countmix {

class Precision {
 public:
  Precision(const RandomDesign& design, Workers& workers);

  // False if H is not positive definite.
  bool factor(const RowCurvatures& weights);
  Vector solve(Vector right) const;
  double log_determinant() const;
  bool block_diagonal() const { return !schur_; }

  // Finds H^-1 where H has entries, for the four below.
  void invert();
  // For each row of some leading clusters, H^-1 times that row of one predictor's Z Lambda, at the
  // row's own slots.
  Matrix products(Range clusters, Role role) const;
  // Each slot's share of the variance z' H^-1 z that each row has in the slot's predictor.
  Matrix variances() const;
  // Column k is the diagonal block's column for entry k of u.
  Matrix diagonal_blocks() const;
  // Calls visit(row, H^-1 at that row's slots) for every row in turn.
  void for_row_covariances(const std::function<void(Index, const Matrix&)>& visit) const;

 private:
  void find_links();
  template <int Q>
  Vector factor_clusters(Range clusters, const RowCurvatures& weights);
  void build_schur(const Vector& diagonal);
  template <int Q>
  struct ClusterInverse;
  template <int Q, class Visit>
  void invert_clusters(Range clusters, const Visit& visit) const;
  // The entry of S^-1 for two of a row's slots in the rest.
  double rest_covariance(Index row, Index later, Index earlier) const;

  const RandomDesign& design_;
  Workers& workers_;
  const Index rest_size_, rest_width_;
  Matrix inverse_roots_;  // L^-1, a column for each cluster
  Matrix links_;          // E

  std::vector<Index> link_starts_;  // by cluster
  std::vector<int> link_effects_;   // each link's column of S, ascending within a cluster
  std::vector<int> link_ends_;      // each link's cluster's last link, plus one
  Eigen::MatrixXi row_links_;       // the rest's slots by rows
  std::vector<Index> effect_starts_;
  std::vector<int> effect_links_;  // the links of each column of S
  // H22 off its diagonal: a term for each pair of a row's other effects, stored by column of S so
  // that a column is read in order. `pair_places_` says where each goes, in the order of the rows.
  std::vector<Index> pair_starts_;
  std::vector<int> pair_places_, pair_effects_;
  Vector pair_terms_;
  std::unique_ptr<Schur> schur_;
};

}  // namespace countmix
