"""Refuses text labels that can be read in two ways. A categorical column is taken as it is."""

from collections.abc import Callable, Collection, Hashable

from countmix.errors import DataError
from countmix.tables import text
from countmix.tables.arrays import Positions
from countmix.tables.checks import check_exact_labels, refuse
from countmix.tables.columns import Values
from countmix.tables.labels import Labels, Levels, used_labels


def check_unambiguous(
    values: Values,
    name: str,
    kept: Positions | None,
    meant: Callable[[], Collection[Hashable]] = tuple,
) -> None:
    """Of the rows `kept`. `meant` gives the labels that are known to be meant as written."""
    if not isinstance(values, Labels) or values.declared:
        return
    if not (text.markers(values.levels) or text.twins(values.levels)):
        return
    labels, known = used_labels(values if kept is None else values[kept]), meant()
    for marker in text.markers(labels.levels):
        if marker not in known:
            advice = (
                f"If it marks a missing value, {text.READ_AS_MISSING.format(marker)}. "
                f"If it is a label, {text.DECLARE}."
            )
            rows = labels.codes == labels.levels.index(marker)
            refuse(rows, kept, f"{name} has the text {marker!r}", advice)
    check_no_twins(labels.levels, name, known)


def checked_labels(values: Values, name: str, kept: Positions | None) -> Labels:
    """The labels of the rows `kept`, after the checks that a formula's grouping meets."""
    check_unambiguous(values, name, kept)
    own = values if kept is None else values[kept]
    if not isinstance(own, Labels):
        check_exact_labels(own, name, kept)
    return used_labels(own)


def check_no_twins(levels: Levels, name: str, known: Collection[Hashable]) -> None:
    for first, second in text.twins(levels):
        if first not in known or second not in known:
            raise twins_error(f"{name} has the labels {first!r} and {second!r}")


def check_compared(levels: Levels, name: str, compared: Collection[Hashable]) -> None:
    """A label in a formula may be absent from the data, but not be there in another spelling."""
    absent = sorted(set(compared).difference(levels), key=str) if compared else []
    for own, written in text.twins((*levels, *absent)) if absent else ():
        if written in absent and own not in compared:
            raise twins_error(f"The formula has {written!r} where {name} has {own!r}")


def twins_error(subject: str) -> DataError:
    return DataError(
        f"{subject}, which differ only in how they are typed. If they are one label, spell them "
        f"alike. If they are two, {text.DECLARE}."
    )
