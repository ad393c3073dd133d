"""A Parquet file, a folder or a glob. Folders named like `year=2020` add a column."""

from __future__ import annotations

import glob
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from countmix.data.formats import refuse_other_formats
from countmix.errors import DataError
from countmix.sources import local
from countmix.sources.batch import Batch
from countmix.sources.files import Stamps, reading
from countmix.sources.local import LocalSource, Piece
from countmix.sources.schemas import TEXT_TYPES, Types, agreed_types, conformed

_ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())


class ParquetFiles(LocalSource):
    def __init__(self, pattern: str) -> None:
        paths, root = _find(pattern)
        self._stamps = Stamps(paths, LocalFileSystem())
        self._rows: dict[str, int] = {}
        self._schemas: dict[str, pa.Schema] = {}
        for path in paths:
            refuse_other_formats(path)
            with reading(path), pq.ParquetFile(path) as file:
                rows, schema = file.metadata.num_rows, file.schema_arrow
            if rows:  # the columns of an empty file are often arbitrary
                self._rows[path], self._schemas[path] = rows, schema
        self._keys = _folder_columns(list(self._rows), root)
        names = [name for own in self._schemas.values() for name in own.names] or schema.names
        self._names = tuple(dict.fromkeys([*names, *self._keys]))
        self._agreed: dict[tuple[str, ...], Types] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self._names if not name.startswith("__index_level_"))

    def count(self) -> int:
        return sum(self._rows.values())

    def read(self, columns: Sequence[str]) -> Generator[Piece]:
        stored = self._types(tuple(columns))
        text = frozenset(name for name, kind in stored.items() if kind in TEXT_TYPES)
        types = stored | dict.fromkeys(text, _ENCODED_TEXT)
        for i, path in enumerate(self._rows):
            keys = {name: self._keys[name][i] for name in columns if name not in types}
            self._stamps.check_unchanged(path)
            with reading(path), _opened(path, text) as file:
                for batch in file.iter_batches(
                    local.BATCH_ROWS, columns=[*types], use_threads=False
                ):
                    table = conformed(batch, types)
                    table |= {name: pa.repeat(key, len(batch)) for name, key in keys.items()}
                    yield Batch(pa.table(table), 0, text), path
            self._stamps.check_unchanged(path)

    def _types(self, columns: tuple[str, ...]) -> Types:
        """Of those that are in the files, and not in the names of folders."""
        if columns not in self._agreed:
            try:
                self._agreed[columns] = agreed_types(self._schemas, columns)
            except DataError:
                telling = {path: self._telling_schema(path, columns) for path in self._schemas}
                self._agreed[columns] = agreed_types(telling, columns)
        return self._agreed[columns]

    def _telling_schema(self, path: str, columns: Sequence[str]) -> pa.Schema:
        """With the null type for a column that has no value, since its writer had to guess."""
        with reading(path):
            metadata = pq.read_metadata(path)
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        void = {
            column.path
            for j, column in enumerate(metadata.schema)
            if column.path in columns
            and all(getattr(g.column(j).statistics, "null_count", 0) == g.num_rows for g in groups)
        }
        return pa.schema(
            f.with_type(pa.null()) if f.name in void else f for f in self._schemas[path]
        )


def _opened(path: str, text: frozenset[str]) -> pq.ParquetFile:
    """Unbuffered, a whole row group would be held at once."""
    return pq.ParquetFile(
        path,
        read_dictionary=list(text),
        buffer_size=2**20,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _find(pattern: str) -> tuple[list[str], Path]:
    """The files in order of name, and the folder below which names may be `key=value`."""
    given = Path(pattern).expanduser().absolute()
    if given.is_file():
        return [str(given)], given.parent
    root = next(folder for folder in (given, *given.parents) if folder.is_dir())
    # Unlike pathlib, the glob module enters linked folders.
    below = "**" if given == root else str(given.relative_to(root))
    found = {
        Path(match)
        for own in (below, f"{below}/**")
        for match in glob.glob(own, root_dir=root, recursive=True)  # noqa: PTH207
    }
    visible = (path for path in found if not any(p.startswith(("_", ".")) for p in path.parts))
    paths = sorted(str(root / path) for path in visible if not (root / path).is_dir())
    if not paths:
        remote = " For remote storage, pass a pyarrow.dataset.Dataset." * ("://" in pattern)
        raise DataError(f"There are no Parquet files at {pattern!r}.{remote}")
    return paths, root


def _folder_columns(paths: Sequence[str], root: Path) -> dict[str, pa.Array]:
    """Each with a value for each file."""
    if not paths:
        return {}
    partitioning = ds.dataset(
        list(paths), format="parquet", partitioning="hive", partition_base_dir=root.as_posix()
    ).partitioning
    named = (Path(path).relative_to(root).as_posix() for path in paths)
    keys = [ds.get_partition_keys(partitioning.parse(f"/{name}")) for name in named]
    names = dict.fromkeys(name for own in keys for name in own)
    return {name: _typed(pa.array([own.get(name) for own in keys])) for name in names}


def _typed(values: pa.Array) -> pa.Array:
    """Arrow leaves all but 32-bit whole numbers as text."""
    for kind in (pa.int64(), pa.float64(), pa.bool_()) if values.type in TEXT_TYPES else ():
        with suppress(pa.ArrowInvalid):
            return values.cast(kind)
    return values
