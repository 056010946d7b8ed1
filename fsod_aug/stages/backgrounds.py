"""The crop-paste half of `select`: base images whose false positives pass the screen."""

import logging
from collections import Counter
from typing import Any

from fsod_aug.augment.screening import CHUNK
from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.data.errors import UserError, listing
from fsod_aug.stages import mine
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)

REJECTED_KEPT = 48  # for the report


def inputs(job: Job) -> list[Any]:
    config = job.config
    source = "mined.json" if config.select.backgrounds == "mined" else "base.json"
    return [config.select, config.screen, job.with_pixels(source), job.file("shots.json")]


def choose(job: Job) -> tuple[Dataset, dict[str, Any]]:
    config = job.config
    if config.select.backgrounds == "random":
        if not config.select.per_class:
            raise UserError("select.backgrounds=random needs a number for select.per_class.")
        found = job.backgrounds().with_boxes(Boxes.of())
        chosen = mine.selection(job, found, found.names, 0, 1)
        chosen.fill_at_random(found)
    else:
        found = mine.all_detections(job.read("mined.json"))
        info = found.info
        chosen = mine.selection(job, found, info["names"], info["threshold"], info["ceiling"])
        for start in range(0, len(found.images), CHUNK):
            chosen.offer(found, start)
        if chosen.wanting and info["stopped_early"]:
            log.warning("  mining stopped at a smaller quota; run `mine` with these keys to look further")
        if config.select.per_class:
            chosen.top_up(found)
    items = []
    for background in sorted(chosen.chosen, key=lambda background: background.label):
        others = found.boxes_of(background.image)
        others = others[(others.score > chosen.low) & (others.label != background.label)]
        notes = {
            "class": found.names[background.label],
            "kind": background.kind,
            "avoid": others.xyxy.tolist(),
        }
        items.append((found.images[background.image].but(notes=notes), background.boxes))
    rejected = Boxes.join(chosen.rejected)
    topped_up = Counter(
        f"{found.names[b.label]}: {b.kind}" for b in chosen.chosen if b.kind != "false_positive"
    )
    log.info(f"  {len(items)} backgrounds; CLIP turned down {len(chosen.rejected)}")
    if topped_up and config.select.backgrounds == "mined":
        log.info(f"  topped up: {listing((f'{n} for {what}' for what, n in topped_up.items()), 20)}")
    if empty := [found.names[label] for label, count in chosen.filled.items() if not count]:
        log.warning(f"  no background passed the screen for: {listing(empty, 20)}")
    shown = rejected[:REJECTED_KEPT]
    facts = {
        "screen": config.screen,
        "topped_up": dict(topped_up),
        "rejected": [
            {"image_id": found.images[i].id, "class": found.names[label], "xyxy": xyxy, "score": score} | note
            for i, label, xyxy, score, note in zip(
                shown.image, shown.label, shown.xyxy.tolist(), shown.score.tolist(), shown.notes, strict=True
            )
        ],
    }
    return Dataset.from_images(items, found.categories), facts
