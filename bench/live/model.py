"""The model that every row measures. It is trained once, and kept."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.scale.data import Shop, shop_job
from bench.scale.one_machine import SAGE

SHOP = Shop(users=500_000, items=1_000_000, edges=10_000_000)
SHELVES = 10_000


def trained(folder: Path, scale: float) -> Path:
    """The default model. Each item is on a random `shelf`, for filters."""
    data, output, shop = folder / "data", folder / "trained", SHOP.scaled(scale)
    if not (output / "versions").exists():
        shutil.rmtree(data, ignore_errors=True)
        shop.write(data)
        items = np.arange(shop.items)
        shelves = np.random.default_rng(0).integers(SHELVES, size=shop.items)
        pq.write_table(pa.table({"item": items, "shelf": shelves}), data / "items.parquet")
        nodes = {"item": {"path": str(data / "items.parquet"), "id": "item", "keep": ["shelf"]}}
        job = shop_job(str(data), str(output), nodes=nodes, model={}, train={"epochs": 8})
        (folder / "job.yaml").write_text(json.dumps(job))
        subprocess.run([*SAGE, "run", folder / "job.yaml"], check=True)
    return output


def linked_copy(output: Path, to: Path) -> Path:
    """Stored files never change, so a copy can share them."""
    shutil.rmtree(to, ignore_errors=True)
    return Path(shutil.copytree(output, to, copy_function=os.link, ignore=shutil.ignore_patterns(".lock")))
