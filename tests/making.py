"""Images, donors and faults that the tests make for themselves."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import networkx
import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from archloom import Budget
from archloom.backends.cpu.backend import CPU
from archloom.data.images import ImageSet
from archloom.data.store import PixelStore
from archloom.records.folder import RunFolder
from archloom.run.request import Request
from archloom.run.run import Run
from archloom.searching.context import SearchContext
from archloom.storage import cache_folder
from archloom.topology.graph import Graph
from archloom.training.checkpoints import Checkpoint
from archloom.training.optimiser import Optimiser
from archloom.training.throughput import Throughput


def striped_images(per_class, size=32, seed=0):
    """Three classes that differ in the direction of noisy stripes."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:size, :size]

    def draw(position):
        wave = np.sin(position * rng.uniform(0.7, 1.3) + rng.uniform(0, 6))[..., None] * rng.uniform(40, 90, 3)
        return (128 + wave + rng.normal(0, 20, (size, size, 3))).clip(0, 255).astype(np.uint8)

    directions = {"across": y, "down": x, "slanted": (x + y) * 0.7}
    return {name: [draw(position) for _ in range(per_class)] for name, position in directions.items()}


def noise_images(classes, per_class, seed=0, size=8):
    rng = np.random.default_rng(seed)
    return {name: list(rng.integers(0, 256, (per_class, size, size, 3), np.uint8)) for name in classes}


def photo(rng, side=96):
    """A colour texture with a photograph's mix of coarse and fine detail."""
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 2)).clip(1.5)
    layers = np.fft.ifft2(np.fft.fft2(rng.normal(size=(4, side, side))) / frequencies**1.2).real
    colours = (layers[:3] / 2 + layers[3]).transpose(1, 2, 0)
    return Image.fromarray((128 + 40 * colours / colours.std()).clip(0, 255).astype(np.uint8))


def put(path, content, **options):
    """An image, or lines of text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path, **options)
    else:
        path.write_text("\n".join(content) + "\n")
    return path


def write_folder(root, images_by_class, suffix="png"):
    for name, images in images_by_class.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number, pixels in enumerate(images):
            Image.fromarray(pixels).save(root / name / f"{number}.{suffix}")
    return root


def image_set(images_by_class):
    pixels = np.concatenate([np.stack(images) for images in images_by_class.values()])
    labels = np.concatenate([[label] * len(images) for label, images in enumerate(images_by_class.values())])
    return ImageSet(PixelStore.of(pixels), np.arange(len(pixels)), labels, len(images_by_class))


def context_for(images, *tables, budget=None, folder=None, **options):
    """The context of a search that is sized by epochs, with these tables of settings."""
    folder = RunFolder(folder or Path(tempfile.mkdtemp(dir=cache_folder("runs"))))
    folder.work.mkdir(exist_ok=True)
    run = Run(Request(budget=budget or Budget(), tables=tables, **options), folder)
    return SearchContext(run, images, CPU, Throughput(cost_per_second=1e10))


def untrained(name):
    """Some models start with residual branches switched off, which would hide mistakes in them."""
    model = timm.create_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and not layer.weight.any():
            torch.nn.init.constant_(layer.weight, 0.5)
    return model.eval()


def save_donor(name, folder, model=None):
    torch.manual_seed(0)
    timm.models.save_for_hf(model or untrained(name), str(folder), safe_serialization=True)
    return str(folder)


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)


def command(*arguments):
    return python("-m", "archloom", *arguments)


def as_graph(network):
    return Graph(networkx.to_numpy_array(network, sorted(network), bool).T)


def write_text(path, lines=1500, seed=0):
    """Lines of "sN verb oN": one of 8 subjects, one of 4 verbs, and the subject's own object.

    Of four tokens with the line's end, two are free, so the best perplexity is (8 × 4) ** (1 / 4) = 2.38. A model that
    remembers only the last word must also guess the object, and gets (8 × 4 × 8) ** (1 / 4) = 4.
    """
    rng = np.random.default_rng(seed)
    path.write_text("".join(f"s{who} v{rng.integers(4)} o{who}\n" for who in rng.integers(8, size=lines)))
    return path


def weights(run):
    return load_file(run / "model.safetensors")


def tear(file):
    file.write_bytes(file.read_bytes()[:-40])


def failing_at(monkeypatch, owner, name, call, error):
    """Makes that one call of a function raise. Returns the list that collects the arguments of every call."""
    original, calls = getattr(owner, name), []

    def sometimes(*arguments, **options):
        if calls.append(arguments) or len(calls) == call:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, sometimes)
    return calls


def signal_at_step(monkeypatch, number, step):
    """Sends this process a signal in that step of its trainings."""
    original, steps = Optimiser.set_learning_rate, []

    def set_learning_rate(*arguments):
        if steps.append(None) or len(steps) == step:
            assert signal.getsignal(number) is not signal.SIG_DFL  # which would end the tests
            signal.raise_signal(number)
        original(*arguments)

    monkeypatch.setattr(Optimiser, "set_learning_rate", set_learning_rate)


class Crash(BaseException):
    """Nothing in archloom handles it, so it leaves the files as a kill would."""


def crash_repeatedly(monkeypatch, command):
    """Repeats a command until it ends. It crashes once before each kind of file is put in place.

    A checkpoint is saved in every step, and the crash comes with its second. Returns those kinds, and the outcome.
    """
    writes_left = {f"checkpoint-{name}": 2 for name in ("search", "heat", "teacher", "final", "group")}
    writes_left |= dict.fromkeys(("supernet", "weights-heat", "weights-final", "model.onnx", "result.json"), 1)
    replace, crashes = Path.replace, []

    def kind_of(path):
        return next((kind for kind, left in writes_left.items() if left and path.name.startswith(kind)), None)

    def replace_or_crash(draft, target):
        if kind := kind_of(target):
            writes_left[kind] -= 1
            if not writes_left[kind]:
                crashes.append(kind)
                raise Crash
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", replace_or_crash)
    interval = property(lambda checkpoint: 0 if kind_of(checkpoint.path) else 30, lambda *_: None)
    monkeypatch.setattr(Checkpoint, "interval_seconds", interval)
    while True:
        try:
            return crashes, command()
        except Crash:
            continue
