"""Names the formats that are not read, which would otherwise fail as broken text."""

from __future__ import annotations

import re
from pathlib import Path

from tfpipe.data.readers.tables.file import TableFile

HEAD_BYTES = 1 << 16  # ARFF's comments can run to pages

_CONVERT = "Save it as CSV or Parquet, or read it in a `python` source."
_UNPACK = "Unpack it, or compress it with gzip."
_BY_START = {
    rb"(?i)(?:\xef\xbb\xbf)?(?:\s*+%[^\r\n]*+)*+\s*+@relation\s": ("an ARFF file", _CONVERT),
    rb"ARROW1\0|FEA1.{0,8}\0|\xff\xff\xff\xff..\0\0": ("an Arrow or Feather file", _CONVERT),
    rb"ORC[\0-\x08\x11]|ORC\n[\0-\x08]": ("an ORC file", _CONVERT),
    rb"Obj\x01": ("an Avro file", _CONVERT),
    rb"SQLite format 3\0": ("an SQLite database", _CONVERT),
    rb"\x89HDF\r\n": ("an HDF5 file", _CONVERT),
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", _CONVERT),
    rb"<stata_dta>": ("a Stata file", _CONVERT),
    rb"\$FL[23]@": ("an SPSS file", _CONVERT),
    rb"\x80[\x02-\x05]": ("a pickle", _CONVERT),
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml |!doctype html)": ("XML or a web page", _CONVERT),
    rb"BZh\d1AY&SY": ("compressed with bzip2", _UNPACK),
    rb"\xfd7zXZ\0": ("compressed with xz", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _UNPACK),
}


def refuse_by_start(file: TableFile, head: bytes) -> None:
    for start, (name, hint) in _BY_START.items():
        if re.match(start, head, re.DOTALL):
            raise file.error(f" is {name}, a format that is not read", hint)


def refuse_code(file: TableFile) -> None:
    if file.path.suffix == ".py":
        raise file.error(
            " is Python code, not a table",
            "In a spec, list it in `plugins`, and name its function in a `python` source.",
        )


def refuse_saved_dataset(file: TableFile) -> None:
    """`Dataset.save` writes FOLDER/RUN/N.shard/N.snapshot, beside a description in FOLDER."""
    is_part = file.path.name in ("dataset_spec.pb", "snapshot.metadata")
    is_part = is_part or (file.path.suffix, file.path.parent.suffix) == (".snapshot", ".shard")
    if is_part or Path(file.path, "dataset_spec.pb").is_file():
        raise file.error(
            f" is {'part of ' * is_part}a saved tf.data dataset, a format that is not read",
            "Name a function that returns tf.data.Dataset.load(FOLDER) in a `python` source.",
        )
