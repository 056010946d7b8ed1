"""Reading and writing plain files, with errors that name them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import yaml

from fsod_aug.data.errors import UserError, first_line

FORMAT_VERSION = 1
MAX_LABEL_BYTES = 4 << 30  # LVIS's training file has 1.1 GB


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_LABEL_BYTES >> 30} GiB for a label file.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [stripped for line in read_text(path).splitlines() if (stripped := line.strip())]


def read_json(path: Path, shape: Any = Any) -> Any:
    """Parse and validate against `shape`; numbers saved as text are read as numbers."""
    try:
        return msgspec.json.decode(read_text(path), type=shape, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from error


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise UserError(f"{path}: not valid YAML: {first_line(error)}") from error


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path}: format version {version} comes from a newer fsod-aug. Upgrade to open it.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{os.getpid()}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any, *, pretty: bool = False) -> None:
    encoded = msgspec.json.encode(value)
    with atomic(path) as scratch:
        scratch.write_bytes((msgspec.json.format(encoded) if pretty else encoded) + b"\n")


def digest(path: Path) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            sha.update(block)
    return sha.hexdigest()


def path_safe(name: str) -> str:
    """`name` as one harmless path component. Different names stay different."""
    return "".join(c if c.isalnum() or c in " _-" else quote(c, safe="").replace(".", "%2E") for c in name)
