"""The run folder: which steps are up to date, and how their files appear whole or not at all."""

import hashlib
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from fsod_aug import __version__
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import FORMAT_VERSION, digest, read_json, require_known_format, write_json
from fsod_aug.runtime import processes

log = logging.getLogger(__name__)

PRIVATE = ".fsod-aug"


@dataclass(frozen=True)
class Step:
    """`inputs` is all that the result depends on; a Path in it stands for the file's content.

    `make` writes into the folder that it is given. Hidden files there are its own scratch, and
    outlive a kill. Under torchrun only the first process makes a step, unless it is `shared`.
    """

    name: str
    inputs: Any
    make: Callable[[Path], None]
    shared: bool = False
    title: str | None = None  # None: too small a step to mention
    circumstances: Any = None  # inputs whose change asks for a redo, but leaves the old result valid
    files: tuple[str, ...] = ()  # checked for a clash with the user's own before the work starts


class Stamp(msgspec.Struct):
    key: str | None = None
    files: dict[str, str] = {}  # what the step wrote, with each file's digest
    format_version: int = FORMAT_VERSION


def _stamp_path(root: Path, name: str) -> Path:
    return root / PRIVATE / "steps" / f"{name}.json"


def _stamp(root: Path, name: str) -> Stamp:
    path = _stamp_path(root, name)
    stamp: Stamp = read_json(path, Stamp) if path.is_file() else Stamp()
    require_known_format(path, stamp.format_version)
    if any(Path(file).is_absolute() or ".." in Path(file).parts for file in stamp.files):
        raise UserError(f"{path}: names a file outside the run folder.")
    return stamp


def _link_or_copy(source: Path, target: Path) -> None:
    """Weights and pictures share their space on disk; JSON is copied, since people edit it."""
    target.unlink(missing_ok=True)
    if source.suffix != ".json":
        with suppress(OSError):
            return target.hardlink_to(source)
    shutil.copyfile(source, target)


class RunFolder:
    def __init__(self, root: Path, reuse: Path | None = None) -> None:
        self.root, self.reuse = root, reuse
        self.any_circumstances = False  # whether a valid result counts as up to date
        self._digests: dict[tuple[Path, int, int, int], str] = {}

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        if processes.rank():
            yield
            return
        created = not self.root.exists()
        (self.root / PRIVATE).mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / PRIVATE / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"{self.root}: another fsod-aug is running in this folder.") from None
        try:
            yield
        finally:
            if created and not any(path.is_file() and path.name != "lock" for path in self.root.rglob("*")):
                shutil.rmtree(self.root, ignore_errors=True)
            lock.release()

    def _content(self, value: Any) -> str:
        if not isinstance(value, Path):
            raise TypeError(f"cannot fingerprint {value!r}")
        if not value.is_file():
            raise UserError(f"{value}: no such file.")
        status = value.stat()
        key = (value, status.st_ino, status.st_size, status.st_mtime_ns)
        if key not in self._digests:
            self._digests[key] = digest(value)
        return self._digests[key]

    def _hash(self, value: Any) -> str:
        return hashlib.sha256(msgspec.json.encode(value, enc_hook=self._content)).hexdigest()[:32]

    def key(self, step: Step) -> str:
        return f"{self._hash(step.inputs)}-{self._hash([__version__, step.circumstances])}"

    def is_current(self, step: Step) -> bool:
        stamp = _stamp(self.root, step.name)
        fits = self.is_valid(step) if self.any_circumstances else stamp.key == self.key(step)
        return fits and all((self.root / name).is_file() for name in stamp.files)

    def is_valid(self, step: Step) -> bool:
        """Made from these inputs, if perhaps in other circumstances."""
        return (_stamp(self.root, step.name).key or "").startswith(self._hash(step.inputs))

    def ensure(self, step: Step) -> None:
        """Make the step's files, unless they are up to date here or in a folder to reuse."""
        first, key = processes.rank() == 0, self.key(step)
        work = self.root / PRIVATE / "work" / step.name / key
        if processes.from_first(first and (self._skip(step) or self._borrow(step, key, work))):
            return
        if step.title:
            log.info(f"{step.title}")
        started = time.monotonic()
        if first:
            self._require_ours(step, step.files)
            for earlier in work.parent.glob("*"):
                if earlier != work:
                    shutil.rmtree(earlier)
            work.mkdir(parents=True, exist_ok=True)
        if first or step.shared:
            step.make(work)
        if first:
            self._commit(step, key, work)
        processes.from_first(None)
        if step.title and (seconds := time.monotonic() - started) >= 1:
            log.info(f"  done in {seconds:.0f} s")

    def _skip(self, step: Step) -> bool:
        if (current := self.is_current(step)) and step.title and step.files:
            log.info(f"{step.title}: up to date, skipped")
        return current

    def _borrow(self, step: Step, key: str, work: Path) -> bool:
        for other in sorted(self.reuse.glob(f"*/{PRIVATE}")) if self.reuse else ():
            stamp, source = _stamp(other.parent, step.name), other.parent
            if stamp.key != key:
                continue
            with suppress(FileNotFoundError):
                for name in stamp.files:
                    (work / name).parent.mkdir(parents=True, exist_ok=True)
                    _link_or_copy(source / name, work / name)
                if all(digest(work / name) == content for name, content in stamp.files.items()):
                    self._commit(step, key, work)
                    if step.title and step.files:
                        log.info(f"{step.title}: reused from {source}")
                    return True
            shutil.rmtree(work, ignore_errors=True)
        return False

    def _require_ours(self, step: Step, names: Any) -> None:
        ours = _stamp(self.root, step.name).files
        for name in names:
            if name not in ours and (self.root / name).exists():
                raise UserError(
                    f"{self.root / name}: not written by this run, so not replaced. Choose another out=."
                )

    def _commit(self, step: Step, key: str, work: Path) -> None:
        made = (path for path in sorted(work.rglob("*")) if path.is_file() and not path.name.startswith("."))
        files = {path.relative_to(work).as_posix(): digest(path) for path in made}
        self._require_ours(step, files)
        old = _stamp(self.root, step.name).files
        write_json(
            _stamp_path(self.root, step.name), Stamp(None, old | files)
        )  # a kill from here means: redo
        for name in sorted(
            files, key=lambda name: -name.count("/")
        ):  # pictures before the file that lists them
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).replace(self.root / name)
        for name in old.keys() - files.keys():
            (self.root / name).unlink(missing_ok=True)
        write_json(_stamp_path(self.root, step.name), Stamp(key, files))
        shutil.rmtree(work.parent)
