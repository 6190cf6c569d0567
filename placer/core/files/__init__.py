"""Files: their text on disk, and typed JSON with errors that point into the file."""

from placer.core.files.conventions import FORMAT_VERSION, LOCALHOST, device_type_named
from placer.core.files.printable import check_printable
from placer.core.files.reading import (
    as_json_values,
    convert,
    decode_generated,
    parse_json,
    yaml_refusal,
)
from placer.core.files.text import MAX_FILE_BYTES, FilePath, read_text, unfenced, write_whole
from placer.core.files.writing import encode

__all__ = [
    "FORMAT_VERSION",
    "LOCALHOST",
    "MAX_FILE_BYTES",
    "FilePath",
    "as_json_values",
    "check_printable",
    "convert",
    "decode_generated",
    "device_type_named",
    "encode",
    "parse_json",
    "read_text",
    "unfenced",
    "write_whole",
    "yaml_refusal",
]
