"""The `fsod-aug` command. It imports nothing heavy until a subcommand needs it."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fsod_aug import __version__
from fsod_aug.commands import COMMANDS, execute
from fsod_aug.data.errors import UserError, hint

KEYS = """\
Main keys (--cfg job prints them all; docs/configuration.md explains them):
  data.train, data.test   a COCO JSON file, a VOC list or folder, or a YOLO dataset
  data.novel=[a,b]        the new classes      data.shots=3   boxes a class      seed=0
  detector.config, detector.weights, detector.classes   your Detectron2 Faster R-CNN
  recipe=best|baseline|cnpb|synthetic   method=defrcn|tfa|fsce|mfdc   rescore=none|filter|fuse
  benchmark=voc1|voc2|voc3|coco    detections=FILE   images=PATH   out=DIR

Options:
  --cfg job        print the config and stop
  -m, --multirun   sweep over comma-separated values, a folder each under out
"""
QUIET = {"HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error", "DIFFUSERS_VERBOSITY": "error"}


def usage(command: str | None) -> str:
    rows = "".join(f"  {name:<9} {text}\n" for name, text in COMMANDS.items() if command in (None, name))
    return f"usage: fsod-aug {command or 'SUBCOMMAND'} [key=value ...] [options]\n\n{rows}\n{KEYS}"


def speak_plainly() -> None:
    """Our messages on standard output; nothing from dependencies."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may not fit the terminal's encoding
    logging.getLogger().handlers = [logging.NullHandler()]
    ours = logging.getLogger("fsod_aug")
    ours.handlers = [logging.StreamHandler(sys.stdout)]
    ours.disabled = ours.propagate = False
    ours.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def guarded(work: Callable[[], Any]) -> None:
    speak_plainly()
    try:
        work()
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nStopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)


def dispatch(command: str, arguments: Sequence[str]) -> None:
    if command not in COMMANDS:
        raise UserError(f"Unknown subcommand {command!r}. {hint(command, COMMANDS)}")
    if any(argument.startswith("-") for argument in arguments):
        from fsod_aug.sweep import through_hydra

        through_hydra(command, arguments, partial(_sweep_job, command))
    else:
        execute(command, arguments)


def _sweep_job(command: str, overrides: list[str], out: str) -> None:
    speak_plainly()  # a launcher may run this in a new process
    execute(command, overrides, out)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or {"-h", "--help"} & set(arguments):
        print(usage(arguments[0] if arguments and arguments[0] in COMMANDS else None), end="")
    elif "--version" in arguments:
        print(__version__)
    else:
        guarded(partial(dispatch, arguments[0], arguments[1:]))
