"""`report`: report.html, from whichever stage files the run has."""

import logging
from pathlib import Path
from typing import Any

from fsod_aug.data.dataset import Dataset
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import read_json
from fsod_aug.data.results import read_results
from fsod_aug.stages import detections, detectors
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)

FILES = (
    "shots.json",
    "harvested.json",
    "mined.json",
    "selected.json",
    "pasted.json",
    "metrics.json",
    "detections.json",
)
BEFORE = {"base": "Before: the base detector", "finetune": "Before: the first fine-tune"}


def _before(job: Job, final: str) -> str | None:
    """The model to compare with, if the run has it and its classes are known."""
    model = job.config.report.before
    if model == "base" and job.config.detector.weights and final in ("finetune", "augmented"):
        return model if detectors.checkpoint(job, model, quiet=True).classes else None
    return model if model != final != "file" and job.has(f"model_{model}.pth") else None


def _results(
    job: Job, metrics: dict[str, Any], before: Dataset | None
) -> tuple[dict[str, Any], dict[str, list]]:
    import numpy as np

    from fsod_aug.metrics.errors import confusions, verdicts
    from fsod_aug.metrics.scores import score
    from fsod_aug.metrics.voc import voc_precision
    from fsod_aug.report import galleries, plots

    test, novel, setting = job.read("test.json"), metrics["setting"]["novel"], metrics["setting"]
    found = {"after": read_results(job.file("detections.json"), test)}
    scores = {}
    if before:
        found["before"] = before.with_categories(test.categories)
        scores[BEFORE[job.config.report.before]] = score(
            test, found["before"].boxes, setting["metric"], novel
        )
    if "without_rescoring" in metrics:
        scores["After, without rescoring"] = metrics["without_rescoring"]
    recalls = np.linspace(0, 1, 101)
    curves = {
        name: voc_precision(test.boxes, f.boxes, len(test.names), recalls)[0] for name, f in found.items()
    }
    verdict, found_at = verdicts(test, found["after"].boxes)
    tested = [name for name in test.names if name in novel]
    shown = tested or test.names[:20]
    classes = [
        (
            name,
            plots.precision_recall(recalls, {when: curve[:, label] for when, curve in curves.items()}),
            confusions(test, found["after"].boxes, verdict, label).most_common(6),
        )
        for name, label in zip(shown, test.labels(shown), strict=True)
    ]
    content = {"scores": scores | {"After": metrics}, "classes": classes, "tested_novel": tested}
    return content | {"tested_base": [name for name in test.names if name not in novel]}, {
        "The most confident wrong detections": galleries.worst_detections(found["after"], verdict, shown),
        "The largest objects missed": galleries.worst_misses(test, found_at, shown),
    }


def _page(job: Job, metrics: dict[str, Any] | None, before: Dataset | None) -> str:
    from fsod_aug.report import galleries, page
    from fsod_aug.report.console import describe
    from fsod_aug.runtime.threads import prefetch

    tiles = (
        {"The shots": galleries.novel_boxes(job.read("shots.json"), job.novel)}
        if job.has("shots.json")
        else {}
    )
    ratios = dict(metrics["fp_ratio"]) if metrics else {}
    if "mine" in job.plan and job.has("mined.json") and (mined := job.read("mined.json").info["fp_ratio"]):
        ratios = {"finetune, while mining": mined} | ratios
    if "harvest" in job.plan and job.has("harvested.json"):
        for title, doubtful in (
            ("Harvested objects (model-labelled)", False),
            ("Doubtful regions, ignored", True),
        ):
            tiles[title] = galleries.harvested(job.read("harvested.json"), job.novel, doubtful)
    if "select" in job.plan and job.has("selected.json"):
        tiles["False positives kept as background"] = galleries.kept(job.read("selected.json"))
        tiles["False positives dropped by the screen"] = galleries.dropped(
            job.read("selected.json"), job.read("base.json")
        )
    if "paste" in job.plan and job.has("pasted.json"):
        tiles["Composites"] = galleries.composites(job.read("pasted.json"))
    content, errors = _results(job, metrics, before) if metrics else ({"scores": None}, {})
    return page.render(
        novel=job.novel,
        summary=describe(metrics["setting"]) if metrics else "Not scored: the run has no test data.",
        ratios=ratios,
        threshold=job.config.mine.threshold,
        galleries={
            title: list(prefetch(lambda tile: (tile.caption, tile.jpeg()), own))
            for title, own in (tiles | errors).items()
        },
        **content,
    )


def main(job: Job) -> Path:
    if not (files := [job.folder / name for name in FILES if job.has(name)]):
        raise UserError(f"{job.folder.root}: holds no run to report on.")
    scored = job.has("metrics.json") and job.config.data.test
    metrics = read_json(job.file("metrics.json")) if scored else None
    model = _before(job, metrics["setting"]["model"]) if metrics else None
    before = detections.detected(job, model, job.read("test.json"), "test") if model else None

    def make(work: Path) -> None:
        (work / "report.html").write_text(_page(job, metrics, before), encoding="utf-8")

    inputs = [files, job.plan, bool(scored), before and before.boxes.score.tobytes()]
    job.folder.ensure(Step("report", inputs, make, title="report", files=("report.html",)))
    log.info(f"Report: {job.folder / 'report.html'}")
    return job.folder / "report.html"
