"""`table`: many runs' scores, with mean and spread over seeds, beside the published figures."""

import logging
from collections import defaultdict
from glob import glob
from pathlib import Path
from typing import Any

from fsod_aug.config import as_list
from fsod_aug.data.errors import UserError, hint
from fsod_aug.data.files import read_json, read_yaml, require_known_format
from fsod_aug.report import tables
from fsod_aug.stages.detectors import CONFIGS
from fsod_aug.stages.folder import PRIVATE, Step
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)

Run = tuple[str, dict[str, Any]]


def _read_runs(places: list[str]) -> list[dict[str, Any]]:
    folders = [
        Path(match) for place in places for match in ([place] if Path(place).exists() else glob(place))
    ]
    runs = []
    for path in sorted({file for folder in folders for file in folder.rglob("metrics.json")}):
        metrics = None if PRIVATE in path.parts else read_json(path)
        if isinstance(metrics, dict) and "setting" in metrics:
            require_known_format(path, metrics["format_version"])
            runs.append(metrics)
    if not runs:
        raise UserError(
            f"{', '.join(places)}: holds no metrics.json of a run. Name the runs with table.runs."
        )
    return runs


def _named(runs: list[dict[str, Any]]) -> list[Run]:
    """By label, or by method and recipe. Runs of one name with other settings show the keys that differ."""
    groups = defaultdict(list)
    for metrics in runs:
        setting = metrics["setting"]
        name = " ".join(setting.get(key, "") for key in ("method", "recipe")).strip() or setting["model"]
        groups[setting["label"] or name + f" + {setting['rescore']}" * (setting["rescore"] != "none")].append(
            metrics
        )
    named = []
    for name, members in groups.items():
        keys = [metrics["setting"]["keys"] for metrics in members]
        differing = sorted({k for own in keys for k in own if any(other.get(k) != own[k] for other in keys)})
        for metrics, own in zip(members, keys, strict=True):
            shown = [] if metrics["setting"]["label"] else [f"{k}={own[k]}" for k in differing if k in own]
            named.append((" ".join([name, *shown]), metrics))
    return named


def _published(name: str | None, runs: list[Run], measures: list[str]) -> list[tables.Row]:
    """The named table, or by default the main tables of the benchmarks that the runs are on."""
    known = read_yaml(CONFIGS / "published.yaml")
    if name and name != "none" and name not in known:
        raise UserError(f"table.published: unknown table {name!r}. {hint(name, known)}")
    benchmarks = {metrics["setting"].get("benchmark") for _, metrics in runs}
    main = [n for n, table in known.items() if table.get("main") and benchmarks & set(table["benchmarks"])]
    chosen = [] if name == "none" else [name] if name else main
    return [
        row
        for table in (known[n] for n in chosen)
        for measure, rows in table["measures"].items()
        if measure in measures or ("auto" in measures and measure == next(iter(table["measures"])))
        for row in tables.published_rows(table | {"measure": measure, "rows": rows})
    ]


def main(job: Job) -> str:
    settings = job.config.table
    runs, measures = (
        _named(_read_runs(as_list(settings.runs) or [str(job.folder.root)])),
        as_list(settings.metric),
    )
    rows = [row for measure in measures for row in tables.measured_rows(runs, measure)]
    if not rows:
        raise UserError(f"table.metric: no run has a figure for {', '.join(measures)}.")
    rows += _published(settings.published, runs, measures)
    texts = {"md": tables.as_markdown(rows), "csv": tables.as_csv(rows), "tex": tables.as_latex(rows)}

    def make(work: Path) -> None:
        for ending, text in texts.items():
            (work / f"table.{ending}").write_text(text, encoding="utf-8")
        if settings.plot:
            from fsod_aug.report.plots import bars

            (work / "table.png").write_bytes(bars(rows))

    job.folder.ensure(Step("table", [texts, settings.plot], make))
    log.info(
        f"{texts['md']}\nMean ± standard deviation over runs. Saved as {job.folder / 'table'}.md, .csv and .tex"
    )
    return texts["md"]
