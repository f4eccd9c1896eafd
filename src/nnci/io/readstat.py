"""Read Stata, SPSS and SAS files with pyreadstat."""

import io
import re
import warnings
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nnci.exceptions import FileFormatError, FileWarning
from nnci.inputs.columns import format_items
from nnci.io import limits
from nnci.io.column import Column, is_text
from nnci.io.temporal import STATA_PERIOD_FORMAT, Software, convert_temporal

# The pyreadstat function and the originating program of each suffix.
FORMATS: dict[str, tuple[str, Software]] = {
    ".dta": ("read_dta", "stata"),
    ".sav": ("read_sav", "spss"),
    ".zsav": ("read_sav", "spss"),
    ".sas7bdat": ("read_sas7bdat", "sas"),
    ".xpt": ("read_xport", "sas"),
}
_STORAGE_TYPES = {
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "float": pa.float32(),
}
# This encoding maps each byte to one character, so Python can decode the text afterwards.
_BYTE_ENCODING = "ISO-8859-1"
_XPORT_RECORD_BYTES = 80
_TRUNCATED = "The file is truncated: {}. Copy or export it again."


def read_statistical_file(content: bytes, suffix: str, encoding: str | None) -> list[Column]:
    """Return the columns, with nulls for declared missing values.

    ``encoding`` overrides the encoding that the file or its format specifies.
    """
    import pyreadstat

    function_name, software = FORMATS[suffix]
    if suffix == ".dta" and not re.match(rb"<stata_dta><header><release>(?!117)", content):
        encoding = encoding or "cp1252"  # The encoding of Stata 13 and earlier, as in ReadStat.

    def read_content(**options: Any) -> Any:
        return getattr(pyreadstat, function_name)(
            io.BytesIO(content),
            encoding=encoding and _BYTE_ENCODING,
            output_format="dict",
            disable_datetime_conversion=True,
            **options,
        )

    _, header = read_content(metadataonly=True)
    limits.check_shape(header.number_columns, header.number_columns * (header.number_rows or 0))
    if suffix == ".xpt":
        _validate_xport(content, sum(header.variable_storage_width.values()))
    if content.startswith(b"<stata_dta>") and b"</stata_dta>" not in content:
        raise FileFormatError(_TRUNCATED.format("it has no closing </stata_dta> tag"))
    data, metadata = read_content()
    _validate_row_count(metadata.number_rows, header.number_rows)
    if suffix == ".dta" and not content.startswith(b"<stata_dta>"):
        _warn_about_undefined_labels(metadata)
    columns = [_build_column(name, values, metadata, software) for name, values in data.items()]
    return [_decode_column(column, encoding) for column in columns] if encoding else columns


def _validate_row_count(row_count: int, declared_count: int | None) -> None:
    if row_count < (declared_count or 0):
        reason = f"it has {row_count:,} of the {declared_count:,} rows that its header declares"
        raise FileFormatError(_TRUNCATED.format(reason))


def _warn_about_undefined_labels(metadata: Any) -> None:
    """Warn about absent value labels, which end a Stata 12 or older file and have no terminator."""
    label_names = metadata.variable_to_label
    if names := [name for name in label_names if label_names[name] not in metadata.value_labels]:
        warnings.warn(
            f"The value labels of {format_items(names)} are not in the file, so the stored "
            "numbers are read. If the labels were defined, the file is truncated.",
            FileWarning,
            stacklevel=2,
        )


def _validate_xport(content: bytes, row_bytes: int) -> None:
    """Check that a SAS transport file has one complete data set, which ReadStat does not."""

    def find_headers(name_pattern: bytes) -> list[int]:
        matches = re.finditer(rb"HEADER RECORD\*{7}(?:%s) *HEADER RECORD" % name_pattern, content)
        return [match.start() for match in matches if match.start() % _XPORT_RECORD_BYTES == 0]

    if (member_count := len(find_headers(b"MEMBER|MEMBV8"))) > 1:
        raise FileFormatError(
            f"It contains {member_count} data sets (members). Export each to a file of its own."
        )
    data_start = find_headers(b"OBS|OBSV8")[0] + _XPORT_RECORD_BYTES
    row_count, padding_bytes = divmod(len(content) - data_start, row_bytes)
    padding = content[len(content) - padding_bytes :]
    if len(content) % _XPORT_RECORD_BYTES or padding.strip(b" \0"):
        raise FileFormatError(_TRUNCATED.format("its last record is incomplete"))
    # The header's last 32 bytes start with the row count in version 8, and are zeros in version 5.
    if declared_count := re.match(rb" *(\d{1,15})", content[data_start - 32 : data_start]):
        _validate_row_count(row_count, int(declared_count[1]))


def _build_column(name: str, values: Any, metadata: Any, software: Software) -> Column:
    cells = pa.array(values, from_pandas=True)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        cells = cells.cast(_STORAGE_TYPES.get(metadata.readstat_variable_types[name], cells.type))
        display_format = metadata.original_variable_types[name] or ""
        try:
            converted = convert_temporal(cells, display_format, software)
        except OverflowError:
            warnings.warn(
                f"Column {name!r} has a date outside the years 1 to 9999, so it is read as its "
                "stored numbers.",
                FileWarning,
                stacklevel=2,
            )
        else:
            if pa.types.is_temporal(converted.type):
                period_counts = cells if STATA_PERIOD_FORMAT.match(display_format) else None
                return Column(name, converted, period_counts=period_counts)
    return Column(name, cells, value_labels=metadata.variable_value_labels.get(name, {}))


def _decode_column(column: Column, encoding: str) -> Column:
    """Decode a column that was read as ``_BYTE_ENCODING``. Invalid text makes it unusable."""

    def decode_column(errors: str) -> Column:
        def decode_value(value: Any) -> Any:
            is_string = isinstance(value, str)
            return value.encode(_BYTE_ENCODING).decode(encoding, errors) if is_string else value

        cells = column.cells
        if is_text(cells):
            cells = pa.array(map(decode_value, cells.to_pylist()), cells.type)
        labels = {
            decode_value(key): decode_value(text) for key, text in column.value_labels.items()
        }
        return replace(column, name=decode_value(column.name), cells=cells, value_labels=labels)

    try:
        return decode_column("strict")
    except UnicodeError:
        message = f"isn't {encoding} text. Specify the file's encoding with --encoding"
        return replace(decode_column("backslashreplace"), error_message=message)
