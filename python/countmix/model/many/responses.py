"""Many responses for one sample, validated and handed out in batches of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from countmix.errors import DataError
from countmix.formula.design.sample import Sample
from countmix.tables import checks
from countmix.tables.alignment import check_same_order
from countmix.tables.arrays import Flags, Floats, Positions
from countmix.tables.matrices import Block, Matrix, dense, read_matrix

BATCH_CELLS = 2**20
RESPONSES_PER_THREAD = 8  # in a batch at least, so that threads seldom wait for its last fit

Check = Callable[[Floats, str, Positions | None], Floats]


@dataclass(frozen=True, eq=False)
class ResponseBatch:
    """Some responses at the sample's kept rows. It can be pickled."""

    counts: Block
    offsets: Floats | None


@dataclass(frozen=True, eq=False)
class Responses:
    """`exposure` and `offset` are there only if they differ by response."""

    sample: Sample
    counts: Matrix
    exposure: Matrix | None
    offset: Matrix | None

    @classmethod
    def read(cls, sample: Sample, counts: Any, exposure: Any, offset: Any) -> Responses:
        matrix = read_matrix(counts, "counts")
        if not len(matrix.labels):
            raise DataError("counts has no columns, so there is no response to fit.")
        _check_rows(matrix, sample)
        given = {"exposure": exposure, "offset": offset}
        others = [None if v is None else read_matrix(v, name) for name, v in given.items()]
        for other in filter(None, others):
            _check_rows(other, sample)
            if len(other.labels) != len(matrix.labels):
                raise DataError(
                    f"{other.name} has {len(other.labels):,} columns but counts has "
                    f"{len(matrix.labels):,}. Give one column for all responses, or one for each."
                )
            check_same_order(f"The columns of {other.name} and counts", other.labels, matrix.labels)
            check_same_order(f"The rows of {other.name} and counts", other.index, matrix.index)
        return cls(sample, matrix, *others)

    def batches(self, threads: int) -> Iterator[ResponseBatch]:
        return self.batches_of(self._batch_size(threads))

    def batches_of(self, size: int) -> Iterator[ResponseBatch]:
        for span in self._spans(size):
            counts, parts, _ = self._read(span)
            yield ResponseBatch(counts, reduce(np.add, parts.values()) if parts else None)

    def validate(self) -> list[str]:
        """Reads everything once, so that bad input is refused before any fit. Returns notes."""
        incomplete, unexposed, unlogged = 0, 0, False
        for span in self._spans(self._batch_size(1)):
            counts, parts, gaps = self._read(span)
            incomplete += int(gaps.sum())
            if parts:
                unexposed += int(np.isneginf(sum(parts.values())).any(axis=0).sum())
                unlogged |= self._check_offsets(counts, parts)
        of_all = f"of {len(self.counts.labels):,} responses; nobs has the rows that each one used."
        notes = []
        if incomplete:
            notes.append(f"Rows with missing values were left out of {incomplete:,} {of_all}")
        if unexposed:
            notes.append(f"Rows with zero exposure were set aside for {unexposed:,} {of_all}")
        if unlogged:
            notes.append(checks.unlogged_note("The offset"))
        return notes

    def _batch_size(self, threads: int) -> int:
        return max(BATCH_CELLS // self.counts.length, RESPONSES_PER_THREAD * threads)

    def _spans(self, size: int) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(0, len(self.counts.labels), size))

    def _read(self, span: slice) -> tuple[Block, dict[str, Floats], Flags]:
        """Some responses' counts, the parts of their own offsets, and which of them have gaps."""
        sample, kept = self.sample, self.sample.placement.kept
        whole = self.counts.block(span)
        if len(rows := sample.unexposed):
            self._refuse_unexposed(dense(whole[rows]), True, rows, span)
        if not sample.options.support.zeros:  # a sparse matrix would hide them
            whole = dense(whole)
        check = partial(checks.count_values, support=sample.options.support)
        counts, gaps = self._checked(self.counts, whole, span, check)
        parts = {}
        for matrix, convert in ((self.exposure, _log_exposure), (self.offset, _offset)):
            if matrix:
                part, absent = self._checked(matrix, dense(matrix.block(span)), span, convert)
                parts[f"The {matrix.name}"], gaps = dense(part), gaps | absent
        if parts and (idle := np.isneginf(sum(parts.values()))).any():
            self._refuse_unexposed(dense(counts), idle, kept, span)
        return counts, parts, gaps

    def _check_offsets(self, counts: Block, parts: dict[str, Floats]) -> bool:
        """A single fit's checks, on the rows of each response. True if an offset looks unlogged."""
        if self.sample.offset is not None:
            shared = np.broadcast_to(self.sample.offset[:, None], counts.shape)
            parts = {**parts, "The exposure or offset that all responses share": shared}
        if len(parts) == 1 and not self.offset:
            return False
        unlogged = False
        for j, used in enumerate(np.isfinite(dense(counts) + sum(parts.values())).T):
            if used.any():
                own = {name: part[used, j] for name, part in parts.items()}
                checks.check_counted_once(list(own.items()))
                unlogged |= bool(self.offset) and checks.looks_unlogged(own["The offset"])
        return unlogged

    def _checked(
        self, matrix: Matrix, block: Block, span: slice, check: Check
    ) -> tuple[Block, Flags]:
        """The kept rows after `check`, and which columns have missing values among them."""
        kept, refusing = self.sample.placement.kept, self.sample.options.missing == "raise"
        block = block if kept is None else block[kept]
        values = block if isinstance(block, np.ndarray) else block.data
        absent = np.isnan(values)
        try:
            checks.refuse(absent.ravel() & refusing, None, matrix.name)
            values[absent] = 1  # which every check accepts
            clean = check(values, matrix.name, None)
        except DataError:  # find the response to name
            values[absent] = np.nan
            for label, column in zip(matrix.labels[span].tolist(), dense(block).T, strict=True):
                name, gap = f"Column {label!r} of {matrix.name}", np.isnan(column)
                advice = 'Fill them in, or leave those rows out with missing="drop".'
                checks.refuse(gap & refusing, kept, f"{name} has missing values", advice)
                check(np.where(gap, 1.0, column), name, kept)
            raise
        values[...] = np.where(absent, np.nan, clean)
        return block, np.isnan(block.sum(axis=0))

    def _refuse_unexposed(
        self, counts: Floats, idle: Flags | bool, rows: Positions | None, span: slice
    ) -> None:
        bad = idle & (np.abs(counts) > 0)
        for j in np.flatnonzero(bad.any(axis=0))[:1]:
            name = f"column {self.counts.labels[span].tolist()[j]!r} of counts"
            checks.check_unexposed(bad[:, j], name, np.arange(len(bad)) if rows is None else rows)


def _check_rows(matrix: Matrix, sample: Sample) -> None:
    length = sample.placement.length
    if matrix.length != length:
        hint = " It must be rows by responses: transpose it." * (len(matrix.labels) == length)
        raise DataError(
            f"{matrix.name} has {matrix.length:,} rows but the data have {length:,}.{hint}"
        )
    check_same_order(
        f"The rows of {matrix.name} and the data", matrix.index, sample.placement.index
    )


def _log_exposure(values: Floats, name: str, kept: Positions | None) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(checks.non_negative(values, name, kept))


def _offset(values: Floats, name: str, kept: Positions | None) -> Floats:
    if np.isposinf(values).any():
        checks.refuse(np.isposinf(values).ravel(), kept, f"{name} is infinite")
    return values
