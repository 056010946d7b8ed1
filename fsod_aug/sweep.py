"""Hydra's own flags: `--cfg job`, and `--multirun` with any of its launchers."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from fsod_aug.compose import PACKAGE, checked, key_of, quoted
from fsod_aug.config import Config
from fsod_aug.data.errors import UserError, first_line
from fsod_aug.data.files import path_safe


def through_hydra(command: str, arguments: Sequence[str], job: Callable[[list[str], str], None]) -> None:
    """Each job of a sweep gets a folder under `out`, named by its values, and reuses its siblings' stages."""
    flags = [argument for argument in arguments if argument.startswith("-") or "=" not in argument]
    given = [checked(argument) for argument in arguments if argument not in flags]
    parsed = OverridesParser.create().parse_overrides(given)
    swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
    out = next((str(o.value()) for o in parsed if o.key_or_group == "out"), Config.out)
    own_folders = "${" in out or "out" in swept

    def task(cfg: DictConfig) -> None:
        overrides = list(HydraConfig.get().overrides.task)
        pairs = [override.partition("=")[::2] for override in overrides if key_of(override) in swept]
        name = "_".join(
            f"{key}-{value if value.replace('.', '').isalnum() else path_safe(value)}" for key, value in pairs
        )
        folder = Path(cfg.out) if own_folders else Path(cfg.out, name)
        job([f"reuse={quoted(cfg.out)}", *overrides] if name and not own_folders else overrides, str(folder))

    logs = "runs/.hydra" if own_folders else f"{out}/.hydra"
    sys.argv = [f"fsod-aug {command}", f"hydra.sweep.dir={quoted(logs)}", *given, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that it raises, and does not print a traceback of its own
    try:
        hydra.main(f"pkg://{PACKAGE}", "config", version_base="1.3")(task)()
    except HydraException as error:
        raise UserError(first_line(error)) from error
