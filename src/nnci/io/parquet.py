"""Read Parquet files with Arrow."""

import base64
import json
from collections.abc import Iterator, Set
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nnci.io import limits
from nnci.io.column import Column
from nnci.io.header import normalize_names

BATCH_CELLS = 2**19
_BUFFER_BYTES = 2**16

# The data columns, the unnamed pandas index columns, and the pandas schema metadata.
type Batch = tuple[list[Column], list[Column], dict[bytes, bytes]]

# pandas registers its Arrow extension types on first use. Until then, periods read as integers.
pa.array(pd.array([], dtype="period[D]"))


def read_parquet(source: Any, selected: Set[str] | None, *, whole: bool) -> Iterator[Batch]:
    """Yield the batches of ``source``, or one batch with ``whole``.

    If ``selected`` is given, columns with other names may be returned as nulls.
    """
    metadata = pq.read_metadata(source)
    _check_limits(metadata, source.size(), whole)
    options = {
        "metadata": metadata,
        "buffer_size": _BUFFER_BYTES,
        "pre_buffer": False,
        "coerce_int96_timestamp_unit": _select_int96_unit(source, metadata),
    }
    schema = pq.ParquetFile(source, **options).schema_arrow
    text_names = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    file = pq.ParquetFile(source, read_dictionary=text_names, **options)
    names = None if selected is None else _select_columns(schema.names, selected)
    if whole:
        batches = [file.read(names)]
    else:
        batch_size = max(BATCH_CELLS // max(len(names or schema), 1), 1)
        batches = file.iter_batches(batch_size, columns=names, use_threads=False)
    row_offset = 0
    for batch in batches:
        yield _convert_batch(_restore_schema(pa.table(batch), schema), metadata, row_offset)
        row_offset += len(batch)


def _check_limits(metadata: Any, file_bytes: int, whole: bool) -> None:
    column_count = metadata.num_columns
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    byte_count = sum(group.total_byte_size for group in groups)
    cell_count = sum(group.column(j).num_values for group in groups for j in range(column_count))
    limits.check_shape(column_count, cell_count if whole else 0)
    limits.check_byte_count(byte_count if whole else 0)
    # Run-length encoding makes byte_count an underestimate, so each cell counts as at least a byte.
    limits.check_compression_ratio(max(byte_count, cell_count), file_bytes)


def _select_int96_unit(source: Any, metadata: Any) -> str:
    """Return "ns" if every INT96 timestamp fits in int64 nanoseconds, and "us" otherwise."""
    paths = [column.path for column in metadata.schema if column.physical_type == "INT96"]
    if not paths:
        return "ns"
    file = pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit="us")
    nanosecond_file = pq.ParquetFile(source, metadata=metadata)
    for batch, nanosecond_batch in zip(
        file.iter_batches(columns=paths), nanosecond_file.iter_batches(columns=paths), strict=True
    ):
        try:
            batch.cast(nanosecond_batch.schema)
        except pa.ArrowInvalid:
            return "us"
    return "ns"


def _select_columns(names: list[str], selected: Set[str]) -> list[str] | None:
    """Return the stored names of the ``selected`` and the unnamed columns, or None to read all."""
    pairs = zip(names, normalize_names(names, selected), strict=True)
    matches = [name for name, normalized in pairs if normalized in selected or not name.strip()]
    # At least one column is needed to count rows, and duplicate names can't be selected singly.
    return matches if matches and len(set(names)) == len(names) else None


def _restore_schema(table: Any, schema: Any) -> Any:
    """Add null columns for those not read, and decode dictionary text within the size limit."""
    byte_count, columns = 0, table.columns
    if table.num_columns < len(schema):
        by_name, nulls = dict(zip(table.column_names, columns, strict=True)), pa.nulls(len(table))
        columns = [by_name.get(name, nulls) for name in schema.names]
    for index, (field, cells) in enumerate(zip(schema, columns, strict=True)):
        if cells.type not in (field.type, pa.null()):
            for chunk in cells.chunks:
                lengths = pc.binary_length(chunk.dictionary).take(chunk.indices)
                byte_count += pc.sum(lengths).as_py() or 0
            limits.check_byte_count(byte_count)
            columns[index] = cells.cast(field.type)
    return pa.table(columns, names=schema.names, metadata=schema.metadata)


def _convert_batch(table: Any, metadata: Any, row_offset: int) -> Batch:
    pandas_metadata = table.schema.pandas_metadata or {}
    is_ordered = _get_categorical_columns(metadata.metadata or {}, pandas_metadata)
    columns, index_columns = [], []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if name in is_ordered:
            cells = _restore_categorical(cells, is_ordered[name])
        if not name.startswith("__index_level_"):
            columns.append(Column(name, cells))
        elif not pa.types.is_integer(cells.type):  # An unnamed integer index is only row numbers.
            index_columns.append(Column(name, cells))
    levels = pandas_metadata.get("index_columns", [])
    for level in levels:
        if isinstance(level, dict) and level["name"] is not None:  # A RangeIndex has no column.
            values = range(level["start"], level["stop"], level["step"])
            if len(values) == metadata.num_rows:
                values = values[row_offset : row_offset + len(table)]
                columns.insert(0, Column(str(level["name"]), pa.array(values)))
    columns.sort(key=lambda column: column.name not in levels)
    if not pandas_metadata:
        return columns, index_columns, {}
    index_names = [column.name for column in index_columns]
    pandas_metadata |= {"index_columns": index_names, "column_indexes": []}
    return columns, index_columns, {b"pandas": json.dumps(pandas_metadata).encode()}


def _restore_categorical(cells: Any, ordered: bool) -> Any:
    """Dictionary-encode ``cells``. Arrow's reader does so only for string categories."""
    if cells.type == pa.null() or pa.types.is_dictionary(cells.type):
        return cells
    categories = cells.drop_null().unique().sort()
    codes = pc.index_in(cells, categories).combine_chunks()
    return pa.DictionaryArray.from_arrays(codes, categories, ordered=ordered)


def _get_categorical_columns(
    file_metadata: dict[bytes, bytes], pandas_metadata: dict[str, Any]
) -> dict[str, bool]:
    """Map the name of each column that was written as categorical to whether it is ordered."""
    is_ordered = {
        entry.get("field_name", entry["name"]): entry["metadata"]["ordered"]
        for entry in pandas_metadata.get("columns", [])
        if entry["pandas_type"] == "categorical"
    }
    if encoded_schema := file_metadata.get(b"ARROW:schema"):
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema))):
            if pa.types.is_dictionary(field.type):
                is_ordered[field.name] = field.type.ordered
    return is_ordered
