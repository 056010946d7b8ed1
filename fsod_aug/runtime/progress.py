"""Progress bars: on a terminal only, and from the first process only."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from fsod_aug.runtime import processes


def progress(items: Iterable[Any] | None, title: str, total: int | None = None, **options: Any) -> tqdm:
    hidden = True if processes.rank() else None
    return tqdm(items, title, total, leave=False, disable=hidden, dynamic_ncols=True, delay=0.5, **options)
