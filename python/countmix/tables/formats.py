"""Files that people pass as data, and that only pandas can read for them."""

from pathlib import PurePath

from countmix.errors import DataError

_READERS = {
    ".csv": "read_csv",
    ".txt": "read_csv",
    ".tsv": "read_table",
    ".xls": "read_excel",
    ".xlsx": "read_excel",
    ".json": "read_json",
    ".feather": "read_feather",
    ".dta": "read_stata",
    ".sav": "read_spss",
    ".sas7bdat": "read_sas",
}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


def refuse_other_formats(path: str) -> None:
    name = PurePath(path.lower())
    suffix = PurePath(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix
    if reader := _READERS.get(suffix):
        lazy = ", or polars.scan_csv(path) if it is too large for memory" * (reader == "read_csv")
        raise DataError(
            f"{path} is a {suffix} file, and only Parquet is read from a path. Pass "
            f"pandas.{reader}(path) as the data{lazy}."
        )
