#include "families/olre_table.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "families/row_mode.hpp"

namespace countmix {
namespace {

// To the left of the mode a wide posterior is the prior, which is smooth on the scale of its sd. So
// from kBend below the mode, nodes spread out geometrically, and their number grows only as log sd.
constexpr double kWideSd = 10, kBend = 40, kBendWidth = 4;
// Enough for any finite variance, since the integrand ends within 1,500 of the mode on that scale.
constexpr Index kMostNodesPerSide = 8192;

// All the functions at one u, by the trapezoid rule about the mode t. The integrand is analytic
// in a strip, so the error falls geometrically with the step; this step leaves under 1e-13.
std::array<double, 6> integrate(double t, double v) {
  const double lambda = std::exp(t), w = v * lambda, sd = std::sqrt(v / (1 + w));
  const double step = std::min(0.5, 0.25 / std::max(sd, 0.25));  // in units of sd
  // Derivatives in eta are cumulants of the rate, and also of d. Each form cancels where the
  // other does not.
  const bool by_rate = w < 1;
  std::array<Pack, 5> moments{};
  for (const double side : {1.0, -1.0}) {
    Pack x{};
    for (Index k = 0; k < kLanes; ++k) x[k] = side * step * (static_cast<double>(k) + 0.5);
    for (Index node = 0; node < kMostNodesPerSide; node += kLanes, x += side * step * kLanes) {
      const Pack stretch = sd > kWideSd ? exp(-(sd * x + kBend) / kBendWidth) : Pack{};
      const Pack place = x - (kBendWidth / std::max(sd, kWideSd)) * stretch;
      const Pack d = sd * place, remainder = exp_with_remainder(d).remainder;
      const Pack log_density = -lambda * remainder - place * place * (0.5 / (1 + w));
      const Pack z = by_rate ? lambda * (remainder + d) : d;
      Pack term = select(log_density > -60.0, (1.0 + stretch) * exp(log_density), Pack{});
      for (Pack& moment : moments) moment += std::exchange(term, term * z);
      if (!(log_density[kLanes - 1] > -38)) break;
    }
  }
  const double mass = sum(moments[0]), m1 = sum(moments[1]) / mass, m2 = sum(moments[2]) / mass;
  const double m3 = sum(moments[3]) / mass, m4 = sum(moments[4]) / mass;
  const double k2 = m2 - m1 * m1, k3 = m3 - m1 * (3 * m2 - 2 * m1 * m1);
  const double k4 = m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * m1 * m1)) - 3 * k2 * k2;
  const double correction = std::log(mass * step / std::sqrt(2 * std::numbers::pi * (1 + w)));
  if (!by_rate)
    return {t, correction, m1 / v, (k2 / v - 1) / v, k3 / (v * v * v), k4 / (v * v * v * v)};
  const double k1 = lambda + m1;
  return {t, correction, -m1, k2 - k1, 3 * k2 - k1 - k3, 7 * k2 - k1 - 6 * k3 + k4};
}

// Interpolation at N Chebyshev points of [-1, 1].
template <int N>
struct Interpolation {
  double nodes[padded(N)] = {};
  double analysis[N][N];     // from values to Chebyshev coefficients
  double powers[N][N] = {};  // powers[k][j]: the coefficient of x^j in T_k

  Interpolation() {
    for (int i = 0; i < N; ++i) {
      const double angle = std::numbers::pi * (i + 0.5) / N;
      nodes[i] = std::cos(angle);
      for (int k = 0; k < N; ++k) analysis[k][i] = (k ? 2.0 : 1.0) / N * std::cos(k * angle);
    }
    powers[0][0] = powers[1][1] = 1;
    for (int k = 2; k < N; ++k) {
      for (int j = 0; j <= k; ++j)
        powers[k][j] = (j ? 2 * powers[k - 1][j - 1] : 0) - powers[k - 2][j];
    }
  }
};

// A double's exponent and first two mantissa bits number the quarter octaves.
constexpr int kOctaveShift = 50;
constexpr std::uint64_t kFirstOctave = std::bit_cast<std::uint64_t>(4.0) >> kOctaveShift;

}  // namespace

OlreTable::OlreTable(double v) : v_(v), origin_(-std::log(std::max(v, 1e-20))) {}

OlreTable::Piece OlreTable::build(int piece) const {
  static const Interpolation<kTerms> rule;
  const auto edge = [](int k) {
    if (k <= kUniformPieces) return 4.0 + (k - kUniformPieces);
    return std::bit_cast<double>((kFirstOctave + (k - kUniformPieces)) << kOctaveShift);
  };
  const double half = (edge(piece + 1) - edge(piece)) / 2, centre = origin_ + edge(piece) + half;
  double modes[padded(kTerms)];
  for (Index i = 0; i < kTerms; i += kLanes) {
    store(modes + i, row_mode(centre + half * load(rule.nodes + i), splat(v_)));
  }
  double values[kTerms][kStride] = {};
  for (int i = 0; i < kTerms; ++i)
    std::ranges::copy(integrate(std::min(modes[i], 150.0), v_), values[i]);
  Piece coefficients{};
  for (Index part = 0; part < kStride / kLanes; ++part) {
    for (int k = 0; k < kTerms; ++k) {
      Pack chebyshev{};
      for (int i = 0; i < kTerms; ++i)
        chebyshev += rule.analysis[k][i] * load(values[i] + part * kLanes);
      for (int j = k % 2; j <= k; j += 2) coefficients[j][part] += rule.powers[k][j] * chebyshev;
    }
  }
  return coefficients;
}

void OlreTable::look_up(const double* u, Index count, double* out) const {
  constexpr double kLowest = 4.0 - kUniformPieces, kHighest = 0x1p65;
  constexpr std::uint64_t kLowBits = (std::uint64_t{1} << kOctaveShift) - 1;
  for (Index i = 0; i < count; i += kLanes) {
    const Pack raw = load(u + i) - origin_, x = clamp(raw, kLowest, kHighest);
    const Pack rounded = x - (kLowest + 0.5) + detail::kRounder;
    const Pack within_octave = Pack(((Bits(x) & kLowBits) << 2) | Bits(splat(2.0))) - 3.0;
    const Pack within_unit = 2.0 * (x - (kLowest + 0.5) - (rounded - detail::kRounder));
    const Mask uniform = x < 4.0;
    const Pack local = select(uniform, within_unit, within_octave);
    const Bits index = uniform ? Bits(rounded) & 0xffff
                               : (Bits(x) >> kOctaveShift) - (kFirstOctave - kUniformPieces);
    const Piece* pieces[kLanes];
    for (Index k = 0; k < kLanes; ++k) {
      const int piece = static_cast<int>(index[k]);
      pieces[k] = &pieces_[piece].get([this, piece] { return build(piece); });
    }
    // The lanes of the polynomial are the functions; the rows of a pack are interleaved.
    Pack totals[kLanes][kStride / kLanes] = {};
#pragma GCC unroll 10
    for (int j = kTerms - 1; j >= 0; --j) {
      for (Index k = 0; k < kLanes; ++k) {
        for (Index part = 0; part < kStride / kLanes; ++part) {
          totals[k][part] = totals[k][part] * local[k] + (*pieces[k])[j][part];
        }
      }
    }
    for (Index k = 0; k < kLanes; ++k) {
      double* row = out + (i + k) * kStride;
      for (Index part = 0; part < kStride / kLanes; ++part)
        store(row + part * kLanes, totals[k][part]);
    }
    if (any(raw < kLowest)) {  // below the table the mode is u, and the rest vanishes
      for (Index k = 0; k < kLanes; ++k)
        out[(i + k) * kStride + kMode] += std::min(raw[k] - kLowest, 0.0);
    }
    if (any(raw >
            kHighest)) {  // above it the rate at the mode is u / v, and the posterior is normal
      const Pack beyond = log(max(raw / kHighest, splat(1)));
      for (Index k = 0; k < kLanes; ++k) {
        out[(i + k) * kStride + kMode] += beyond[k];
        out[(i + k) * kStride + kCorrection] -= beyond[k] / 2;
      }
    }
  }
}

}  // namespace countmix
