"""Pictures of `berth ui`: `python -m tests.ui.screenshots FILE.png` for the README's, or a folder for all."""

import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.support.browser import chromium, served
from tests.support.showcase import busy_world, empty, save, snapshot_of

BUSY = {
    "cluster": "cluster",
    "node": "cluster?group=zone&node=l4-1",
    "queues": "queues",
    "quotas": "quotas",
    "workloads": "workloads?namespace=vision",
    "waiting": "workload?namespace=vision&kind=Job&name=ablation",
    "running": "workload?namespace=search&kind=Job&name=eval-suite",
    "what-if": "what-if?drain=h100-2",
    "new-job": "new-job?namespace=vision&queue=training&gpu-model=H100&size=8&workers=2&runtime=2h",
}
EMPTY = {
    name: name
    for name in ("cluster", "queues", "quotas", "workloads", "workload?name=a", "what-if", "new-job")
}


def shoot(page, view, path):
    page.go(view)
    page.wait(lambda: page.texts("h1") and not page.texts(".loading"), f"{view} to be drawn")
    assert not (errors := page.errors()), errors
    path.write_bytes(page.driver.get_screenshot_as_png())


def main(target):
    with tempfile.TemporaryDirectory() as folder, chromium() as page:
        for name, snapshot, views in (("busy", snapshot_of(busy_world()), BUSY), ("empty", empty(), EMPTY)):
            with served("--snapshot", save(snapshot, Path(folder, f"{name}.json"))) as address:
                page.open(address)
                if target.suffix == ".png":
                    shoot(page, "cluster", target)
                    Image.open(target).convert("RGB").quantize(dither=Image.Dither.NONE).save(
                        target, optimize=True
                    )
                    return
                target.mkdir(parents=True, exist_ok=True)
                for title, view in views.items():
                    for scheme in ("light", "dark"):
                        page.prefer(scheme)
                        shoot(page, view, target / f"{name}-{title.partition('?')[0]}-{scheme}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
