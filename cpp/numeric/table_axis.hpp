// How a table cuts one of its variables into pieces.
#pragma once

#include <bit>

#include "numeric/elementary.hpp"

namespace countmix {

struct Interval {
  double centre = 0, half_width = 0;

  Interval half(bool upper) const {
    return {centre + (upper ? half_width : -half_width) / 2, half_width / 2};
  }
};

// In units of `width` from `origin`, pieces are one unit wide up to 4, and a quarter of an octave
// wide beyond. The two kinds have the same width where they meet.
class TableAxis {
 public:
  struct Place {
    Bits piece;
    Pack local;    // from -1 to 1 across the piece
    Mask outside;  // such values are placed at the nearer end
  };

  // Equal pieces from `lowest` to `highest`.
  static constexpr TableAxis uniform(double lowest, double highest, double width) {
    return {highest - kJoin * width, width, static_cast<int>((highest - lowest) / width), 0};
  }

  // Equal pieces from `lowest` to 4 * width, and then so many octaves.
  static constexpr TableAxis widening(double lowest, double width, int octaves) {
    return {0, width, static_cast<int>(kJoin - lowest / width), 4 * octaves};
  }

  constexpr int pieces() const { return uniform_pieces_ + octave_pieces_; }

  constexpr Interval interval(int piece) const {
    const double half_width = (edge(piece + 1) - edge(piece)) / 2;
    return {origin_ + width_ * (edge(piece) + half_width), width_ * half_width};
  }

  COUNTMIX_INLINE Place locate(Pack value) const {
    constexpr std::uint64_t kLowBits = (std::uint64_t{1} << kOctaveShift) - 1;
    const double lowest = edge(0), highest = edge(pieces()) * (1 - 0x1p-40);
    const Pack units = (value - origin_) * (1 / width_), x = clamp(units, lowest, highest);
    const Pack from_centre = x - (lowest + 0.5), rounded = from_centre + detail::kRounder;
    const Pack within_unit = 2.0 * (from_centre - (rounded - detail::kRounder));
    const Pack within_octave = Pack(((Bits(x) & kLowBits) << 2) | Bits(splat(2.0))) - 3.0;
    const Bits unit = Bits(rounded) & 0xffff;
    const Bits quarter = (Bits(x) >> kOctaveShift) - (kFirstQuarter - uniform_pieces_);
    const Mask is_uniform = x < kJoin;
    return {is_uniform ? unit : quarter, select(is_uniform, within_unit, within_octave),
            abs(units - x) > 0.0};
  }

 private:
  static constexpr double kJoin = 4;
  // A double's exponent and first two mantissa bits number the quarter octaves.
  static constexpr int kOctaveShift = 50;
  static constexpr auto kFirstQuarter = std::bit_cast<std::uint64_t>(kJoin) >> kOctaveShift;

  constexpr TableAxis(double origin, double width, int uniform_pieces, int octave_pieces)
      : origin_(origin),
        width_(width),
        uniform_pieces_(uniform_pieces),
        octave_pieces_(octave_pieces) {}

  // Where a piece starts, in units.
  constexpr double edge(int piece) const {
    const int past_join = piece - uniform_pieces_;
    if (past_join <= 0) return kJoin + past_join;
    return std::bit_cast<double>((kFirstQuarter + past_join) << kOctaveShift);
  }

  double origin_, width_;
  int uniform_pieces_, octave_pieces_;
};

}  // namespace countmix
