// The exact solver, a Cholesky factorisation of H that eliminates the leading grouping first:
//
//     [ H11  H12 ]    H11 is block diagonal, a block L L' for each leading cluster.
//     [ H21  H22 ]    E = L^-1 H12 has a column (a link) for each other effect that the cluster's
//                     rows touch, and S = H22 - E'E is the Schur complement.
#pragma once

#include "effects/schur.hpp"
#include "effects/solver.hpp"

namespace countmix {

class DirectSolver final : public Solver {
 public:
  DirectSolver(const RandomDesign& design, Workers& workers);

  bool factor(const RowCurvatures& weights) override;
  void solve(Eigen::Ref<Matrix> right, double tolerance) const override;
  double log_determinant() override;

  void invert() override;
  Matrix products(Range clusters, Role role) const override;
  Matrix diagonal_blocks() const override;
  void for_row_covariances(const RowVisit& visit) const override;

 private:
  void find_links();
  template <int Q>
  Vector factor_clusters(Range clusters, const RowCurvatures& weights);
  void solve_column(Eigen::Ref<Vector> right) const;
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
