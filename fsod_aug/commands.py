"""The subcommands, and the one way that the command line and the Python API run them."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from fsod_aug.data.errors import UserError

COMMANDS = {
    "run": "every stage of the recipe, skipping those that are up to date",
    "demo": "the whole pipeline on a small dataset that it draws itself",
    "check": "what is in a dataset and what is wrong with it; also the environment",
    "split": "freeze K boxes a class (shots.json) and hide the novel labels (base.json)",
    "train": "the next training that the run lacks: base, finetune or augmented (or stage=)",
    "mine": "find the detector's false positives on base images (mined.json)",
    "harvest": "find the unlabelled novel objects in base images (harvested.json)",
    "generate": "make or gather pictures of the novel classes (generated.json)",
    "select": "screen the false positives and pick the pictures (selected.json)",
    "paste": "paste novel instances onto base images (pasted.json)",
    "eval": "score the final model, or detections=FILE (metrics.json)",
    "report": "write report.html",
    "predict": "detect in images=PATH, with a run or a bare detector",
    "export": "the augmented set as COCO or YOLO, or the detector for stock Detectron2",
    "table": "gather runs into Markdown, CSV and LaTeX",
}
BEGIN_A_RUN = ("run", "split", "demo", "check", "table")  # the others start from the folder's stored keys
STORE_KEYS = ("run", "split", "demo", "train")
# Running one of these by hand, with no recipe chosen, means that the next `train` should use its result.
IMPLIED_RECIPE = {"mine": "cnpb", "select": "cnpb", "paste": "cnpb", "generate": "synthetic"}
EXTRAS = {
    "detectron2": "Detectron2 is not installed. `make env` in a clone builds an environment that has it.",
    "onnxruntime": "An ONNX model needs onnxruntime: install the `onnx` extra.",
    "diffusers": "Generating needs diffusers: install the `generate` extra, or give synthetic.images=DIR.",
}


@contextmanager
def user_errors() -> Iterator[None]:
    """Turn what the user's machine can cause into a UserError."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").split(".")[0]) not in EXTRAS:
            raise
        raise UserError(EXTRAS[package]) from error
    except OSError as error:
        if error.errno is None:
            raise
        advice = " Earlier outputs are whole: free some space and run again." * (error.errno == errno.ENOSPC)
        raise UserError(f"{error.filename or 'Cannot write'}: {error.strerror}.{advice}") from error


def open_job(command: str, overrides: Sequence[str], out: str | None = None) -> Any:
    from fsod_aug import compose

    overrides = compose.merged([], [compose.checked(override) for override in overrides])
    given = {compose.key_of(override) for override in overrides}
    if out is None and command == "predict" and "out" not in given and "detector.weights" in given:
        out = "runs/predict"  # not the default folder, which may hold a run
    if out is not None:
        overrides = compose.merged(overrides, [f"out={compose.quoted(out)}"])
    config = compose.compose(overrides)
    folder = Path(config.out)
    stored = [] if command in BEGIN_A_RUN else compose.stored_overrides(folder)
    undecided = (
        "recipe" not in given | set(map(compose.key_of, stored))
        and not (folder / "model_augmented.pth").exists()
    )
    if decides := undecided and command in IMPLIED_RECIPE:
        stored.append(f"recipe={IMPLIED_RECIPE[command]}")
    if stored:
        overrides = compose.merged(stored, overrides)
        config = compose.compose(overrides)

    from fsod_aug.stages.job import Job

    return Job(
        config, compose.storable(overrides, config) if command in STORE_KEYS or decides else None, given
    )


def execute(command: str, overrides: Sequence[str], out: str | None = None) -> Any:
    with user_errors():
        if command == "demo":
            from fsod_aug.stages.demo import KEYS

            overrides = [*KEYS, *overrides]
        job = open_job(command, overrides, out)
        with nullcontext() if command == "check" else job.folder.locked():
            result = import_module(f"fsod_aug.stages.{command}").main(job)
            if command in IMPLIED_RECIPE:
                job.store_keys()
            return result
