"""What a saved fit needs for the degrees of freedom of any contrast or prediction."""

from __future__ import annotations

import math
from typing import Any

from countmix.model.reliability import Form, Reliability
from countmix.output.saving.fields import Fields, write_number, write_packed


def write_reliability(reliability: Reliability) -> dict[str, Any]:
    return {
        "is_sandwich": reliability.is_sandwich,
        "levels": reliability.levels,
        "corner": reliability.corner,
        "ways": [{"pieces": list(map(_write_form, pieces))} for pieces in reliability.ways],
        "total": reliability.total and _write_form(reliability.total),
        "bias": _write_form(reliability.bias),
        "most_df": write_number(reliability.most_df),
    }


def read_reliability(saved: Fields, width: int) -> Reliability:
    """`width` is the number of columns of the root that it is written in."""
    levels = saved.whole("levels", 0, width)
    corner = saved.whole("corner", 0, width - levels)

    def read_form(form: Fields) -> Form:
        is_root = form.value("is_root", bool)
        own_levels, columns = form.whole("level_count"), form.whole("columns", 0, corner)
        form.require("level_count", own_levels in (0, levels), f"0 or {levels}")
        form.require("columns", is_root or columns in (0, corner), f"0 or {corner}")
        matrix = form.packed("corner", corner if columns else 0, columns)
        return Form(form.packed("levels", own_levels), matrix, is_root)

    def listed(owner: Fields, key: str) -> list[Fields]:
        return owner.parts(key, len(owner.value(key, list)))

    most_df = saved.number("most_df")
    saved.require("most_df", not math.isnan(most_df), "a number")
    return Reliability(
        saved.value("is_sandwich", bool),
        levels,
        corner,
        tuple(tuple(map(read_form, listed(way, "pieces"))) for way in listed(saved, "ways")),
        read_form(saved.part("total")) if saved.has("total") else None,
        read_form(saved.part("bias")),
        most_df,
    )


def _write_form(form: Form) -> dict[str, Any]:
    return {
        "level_count": len(form.levels),
        "levels": write_packed(form.levels),
        "columns": form.corner.shape[1],
        "corner": write_packed(form.corner),
        "is_root": form.is_root,
    }
