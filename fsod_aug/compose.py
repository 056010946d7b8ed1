"""From `key=value` overrides to a typed config, through Hydra."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from hydra import compose as hydra_compose
from hydra import initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fsod_aug.config import Config, leaves, validated
from fsod_aug.data.errors import UserError, first_line, hint
from fsod_aug.data.files import FORMAT_VERSION, read_json, require_known_format

PACKAGE = "fsod_aug.configs"
GROUPS = ("method", "recipe", "benchmark", "generator")
KEYS = {key: rules for key, _, rules in leaves(Config())}
STORED = Path(".fsod-aug/keys.json")
BUILT_IN_NAMES = ("coco", "voc", "dino", "none", "demo")  # even if the working folder has such an entry
NEVER_STORED = ("out", "stage", "detections", "images", "reuse", "device", "hydra", "export", "table")

ConfigStore.instance().store(name="schema", node=Config)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(value: Any) -> str:
    """A Python value in Hydra's syntax, with text kept as text."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(quoted, value))}]"
    if isinstance(value, str | os.PathLike):
        return QuotedString(os.fspath(value), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def overrides_of(keys: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, Mapping):
            yield from overrides_of(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={quoted(value)}"


def checked(override: str) -> str:
    """Refuse an unknown key, and quote a value that Hydra's grammar would not take bare."""
    name, equals, value = override.partition("=")
    key = key_of(override)
    if not equals:
        raise UserError(f"{override!r}: write settings as key=value.")
    if key in GROUPS:
        options = [f.name.removesuffix(".yaml") for f in (resources.files(PACKAGE) / key).iterdir()]
        for option in value.replace("'", "").split(","):
            if option not in options and (key, option) != ("benchmark", "null") and "(" not in value:
                raise UserError(f"{key}: unknown value {option!r}. {hint(option, sorted(options))}")
        return override.replace("'", "")
    if key not in KEYS and not key.startswith("hydra"):
        raise UserError(f"Unknown key {key!r}. {hint(key, [*KEYS, *GROUPS])}")
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        is_list = value.startswith("[") and value.endswith("]")
        return f"{name}={quoted([item.strip() for item in value[1:-1].split(',')] if is_list else value)}"
    return override


def typed(cfg: DictConfig) -> Config:
    try:
        config = OmegaConf.to_object(cfg)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {first_line(error)}") from error
    assert isinstance(config, Config)
    return validated(config)


def compose(overrides: Sequence[str]) -> Config:
    running = GlobalHydra.instance().hydra  # a sweep of ours, or the user's own Hydra application
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(PACKAGE, version_base="1.3"):
            return typed(hydra_compose("config", list(overrides)))
    except (HydraException, OmegaConfBaseException) as error:
        if "Ambiguous value" in str(error):
            raise UserError(
                f"{first_line(error)}: write a list as [a,b], or sweep with --multirun."
            ) from error
        cause = f": {first_line(error.__cause__)}" if error.__cause__ else ""
        raise UserError(first_line(error) + cause) from error
    finally:
        GlobalHydra.instance().hydra = running


def merged(older: Sequence[str], newer: Sequence[str]) -> list[str]:
    return list({key_of(override): override for override in (*older, *newer)}.values())


def stored_overrides(out: Path) -> list[str]:
    """The keys that made a run folder, which later commands on it start from."""
    if not (out / STORED).is_file():
        return []
    content = read_json(out / STORED)
    require_known_format(out / STORED, content["format_version"])
    return [override.replace("${out}", quoted(out.absolute())[1:-1]) for override in content["overrides"]]


def storable(overrides: Sequence[str], config: Config) -> dict[str, Any]:
    """The overrides, with paths that hold from any working folder and wherever the run moves."""
    values = {key: value for key, value, _ in leaves(config)}
    out = Path(os.path.abspath(config.out))

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        if not isinstance(value, str) or not os.path.exists(value):
            return value
        place = Path(os.path.abspath(value))
        return f"${{out}}/{place.relative_to(out).as_posix()}" if place.is_relative_to(out) else str(place)

    kept = []
    for override in overrides:
        key = key_of(override)
        rules, value = KEYS.get(key, {}), values.get(key)
        is_name = rules.get("or_name") and (not isinstance(value, str) or value in BUILT_IN_NAMES)
        if key.replace("/", ".").split(".")[0] not in NEVER_STORED:
            kept.append(f"{key}={quoted(anchored(value))}" if rules.get("path") and not is_name else override)
    return {"format_version": FORMAT_VERSION, "overrides": kept}
