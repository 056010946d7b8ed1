"""Downloads from a model hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fsod_aug.data.errors import UserError, first_line


@contextmanager
def fetching(name: str, key: str) -> Iterator[None]:
    """Report a model that does not load, whichever of many errors its library raises."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Cannot load {name}: {first_line(error)[:200]}\n"
            f"Its first use needs the network. To use another model or a local copy, set {key}."
        ) from error


def cached(repository: str, file: str) -> str | None:
    """Where a hub file lies in the local cache. Asks nothing of the network."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, file)
    return found if isinstance(found, str) else None


def timm_model(name: str, key: str, weights: Any = None, **options: Any) -> Any:
    """A pretrained timm network, with the hub's weights or with the state dict `weights`."""
    import timm

    with fetching(name, key):
        file = cached(f"timm/{name}", "model.safetensors")
        source = {"state_dict": weights} if weights else {"file": file} if file else None
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options).eval()
