"""Parquet files and Arrow datasets. Every error names its file."""

from __future__ import annotations

import glob
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from countmix.data.formats import refuse_other_formats
from countmix.errors import DataError
from countmix.sources import local
from countmix.sources.batch import TEXT_TYPES, Batch
from countmix.sources.local import LocalSource, Piece


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"Cannot read {path}: {error}") from error


class _Files:
    """Files as they were when first seen."""

    def __init__(self, paths: Sequence[str], filesystem: Any, file_format: Any) -> None:
        self._filesystem = filesystem
        self._stamps = {path: self._stamp(path) for path in paths}
        self.schemas: dict[str, pa.Schema] = {}
        for path in paths:
            with _reading(path):
                self.schemas[path] = file_format.inspect(path, filesystem)

    def check_unchanged(self, path: str) -> None:
        if self._stamp(path) != self._stamps[path]:
            raise DataError(f"{path} has changed since it was first read. Fit the model again.")

    def check_agreement(self, columns: Sequence[str]) -> None:
        """Widths may differ, and whole numbers be stored as floats in some files."""
        for name in columns:
            holders = [path for path, schema in self.schemas.items() if name in schema.names]
            first: tuple[str, Any] | None = None
            for path, schema in self.schemas.items() if holders else ():
                if (copies := schema.names.count(name)) != 1:
                    problem = "more than one column" if copies else "no column"
                    other = f", which {holders[0]} has" * (not copies)
                    raise DataError(f"{path} has {problem} named {name!r}{other}.")
                own = schema.field(name).type
                first = first or (None if pa.types.is_null(own) else (path, own))
                if first and not _are_compatible(first[1], own):
                    raise DataError(
                        f"Column {name!r} is {own} in {path}, but {first[1]} in {first[0]}."
                    )

    def _stamp(self, path: str) -> tuple[int | None, int | None]:
        info = self._filesystem.get_file_info(path)
        return info.size, info.mtime_ns


def _are_compatible(first: pa.DataType, second: pa.DataType) -> bool:
    schemas = [pa.schema({"column": first}), pa.schema({"column": second})]
    try:
        pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException:
        return False
    return True


class ParquetFiles(LocalSource):
    """A file, a folder or a glob. Folders named like `year=2020` add a column."""

    def __init__(self, pattern: str) -> None:
        paths, root = _find(pattern)
        for path in paths:
            refuse_other_formats(path)
        self._files = _Files(paths, LocalFileSystem(), ds.ParquetFileFormat())
        self._keys = _folder_columns(paths, root)

    @property
    def names(self) -> tuple[str, ...]:
        stored = (name for schema in self._files.schemas.values() for name in schema.names)
        names = dict.fromkeys([*stored, *self._keys.column_names])
        return tuple(name for name in names if not name.startswith("__index_level_"))

    def count(self, columns: Sequence[str]) -> int:
        self._files.check_agreement(columns)
        rows = 0
        for path in self._files.schemas:
            with _reading(path):
                rows += pq.read_metadata(path).num_rows
        return rows

    def read(self, columns: Sequence[str]) -> Generator[Piece]:
        for i, (path, schema) in enumerate(self._files.schemas.items()):
            stored = [name for name in columns if name in schema.names]
            text = [n for n in stored if schema.field(n).type in TEXT_TYPES]
            self._files.check_unchanged(path)
            with (
                _reading(path),
                pq.ParquetFile(
                    path,
                    read_dictionary=text,
                    buffer_size=2**20,
                    pre_buffer=False,
                    page_checksum_verification=True,
                ) as file,
            ):
                for batch in file.iter_batches(local.BATCH_ROWS, columns=stored, use_threads=False):
                    table = pa.Table.from_batches([batch])
                    for name in columns:
                        if name not in stored:
                            value = pa.repeat(self._keys[name][i], len(batch))
                            table = table.append_column(name, value)
                    yield Batch(table, 0, frozenset(text)), path
            self._files.check_unchanged(path)


def _find(pattern: str) -> tuple[list[str], Path]:
    """The files in order of name, and the folder below which names may be `key=value`."""
    given = Path(pattern).expanduser().absolute()
    if given.is_file():
        return [str(given)], given.parent
    root = next(folder for folder in (given, *given.parents) if folder.is_dir())
    matches = [root] if given == root else glob.glob(str(given), recursive=True)  # noqa: PTH207
    found = {path for match in map(Path, matches) for path in (match, *match.rglob("*"))}
    paths = sorted(
        str(path)
        for path in found
        if path.is_file()
        and not any(p.startswith(("_", ".")) for p in path.relative_to(root).parts)
    )
    if not paths:
        raise DataError(f"There are no Parquet files at {pattern}.")
    return paths, root


def _folder_columns(paths: Sequence[str], root: Path) -> pa.Table:
    """A row for each file."""
    named = [Path(path).relative_to(root).as_posix() for path in paths]
    partitioning = ds.dataset(
        list(paths),
        schema=None,
        format="parquet",
        partitioning="hive",
        partition_base_dir=root.as_posix(),
    ).partitioning
    keys = [ds.get_partition_keys(partitioning.parse(f"/{name}")) for name in named]
    names = dict.fromkeys(name for own in keys for name in own)
    return pa.table({name: [own.get(name) for own in keys] for name in names})


class ArrowDataset(LocalSource):
    """Read by its own scanner, so that its format, file system and filter all hold."""

    def __init__(self, dataset: ds.Dataset) -> None:
        self._dataset = dataset
        self._files = None
        if isinstance(dataset, ds.FileSystemDataset):
            self._files = _Files(dataset.files, dataset.filesystem, dataset.format)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._dataset.schema.names)

    def count(self, columns: Sequence[str]) -> int:
        if self._files:
            self._files.check_agreement(columns)
        with _reading("the dataset"):
            return int(self._dataset.count_rows())

    def read(self, columns: Sequence[str]) -> Generator[Piece]:
        self._check_unchanged()
        scanner = self._dataset.scanner(
            columns=list(columns),
            batch_size=local.BATCH_ROWS,
            batch_readahead=1,
            fragment_readahead=1,
        )
        try:
            for batch, fragment in scanner.scan_batches():
                yield Batch(pa.Table.from_batches([batch]), 0), getattr(fragment, "path", None)
        except (pa.ArrowException, OSError) as error:
            self._check_unchanged()
            self._blame_a_file()
            raise DataError(f"Cannot read the dataset: {error}") from error
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        for path in self._files.schemas if self._files else ():
            assert self._files
            self._files.check_unchanged(path)

    def _blame_a_file(self) -> None:
        """The scanner reads ahead, and does not say where it failed."""
        dataset = self._dataset
        for path in self._files.schemas if self._files else ():
            with _reading(path):
                for _ in dataset.format.make_fragment(path, dataset.filesystem).to_batches():
                    pass
