"""Generated JPEG photos for the speed benchmarks, whose times do not depend on what the images show."""

from pathlib import Path

import numpy as np
from PIL import Image

from archloom.storage import cache_folder, replacing


def generated_images(count: int, width: int, height: int, classes: int = 10) -> Path:
    folder = cache_folder("benchmark-images") / f"{count}-{width}x{height}"
    rng = np.random.default_rng(0)
    tints = rng.uniform(60, 195, (classes, 3))
    for number in range(count):
        path = folder / f"class{number % classes}" / f"{number}.jpg"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            texture = np.random.default_rng(number).normal(0, 40, (height // 8, width // 8, 3))
            coarse = Image.fromarray((tints[number % classes] + texture).clip(0, 255).astype(np.uint8))
            with replacing(path) as draft:
                coarse.resize((width, height), Image.Resampling.BICUBIC).save(draft, "JPEG", quality=90)
    return folder
