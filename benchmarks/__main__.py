import argparse
import importlib
import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from archloom import ArchloomError
from benchmarks import DEVICE_VARIABLE

NAMES = {
    "depthwise": "depthwise forward and backward against PyTorch's",
    "train": "images a second against a plain PyTorch loop",
    "parity": "accuracy after equal epochs against that loop (long)",
    "weights": "digests of the weights that seeded runs reach, to compare before and after a change",
    "commands": "wall time of each command and Python call",
    "gdas": "one search step against the authors' package",
    "mixpath": "one S1 training step against plain PyTorch, and candidates scored a minute",
    "graphs": "generating and measuring graphs against networkx",
    "headline": "the default search against a fine-tuned stock model (long; needs --data)",
    "longer": "the default search in one, three and ten minutes (long; needs --data)",
    "files": "time and memory of reading, searching and predicting at 10,000 and 100,000 images",
    "near_copies": "what finding near-copies adds to reading; with --data, what it merges and what it finds",
    "large": "a short search in 1.3 million generated images of 1,000 classes, under a memory cap (long)",
    "recurrent": "the searched recurrent cell against other cells and an LSTM (long; needs --data)",
    "assemble": "block assembly against its rivals (long; needs --data)",
}
WITH_TABLES = {
    "sweep": "relational MLPs against one at a time; with --data and --tables, the 52-graph study (long)",
    "nb201": "the cells that GDAS derives, looked up in NAS-Bench-201 (long; needs --data and --tables)",
    "ranking": "MixPath's claims about shadow norms, ranking and search (long; needs --data and --tables)",
}
NAMES |= WITH_TABLES


def main() -> None:
    listing = "\n".join(f"  {name:<10} {purpose}" for name, purpose in NAMES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--data", type=Path, help="class folders; speed benchmarks generate images without it")
    parser.add_argument("--tables", type=Path, help="a folder of published results")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose name contains TEXT")
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="for train, gdas, mixpath and sweep")
    arguments = parser.parse_args()
    os.environ[DEVICE_VARIABLE] = arguments.device
    try:
        tables = [arguments.tables] if arguments.name in WITH_TABLES else []
        results = importlib.import_module(f"benchmarks.{arguments.name}").run(arguments.data, arguments.only, *tables)
    except ArchloomError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    if arguments.json:
        machine = {"machine": platform.machine(), **{name: version(name) for name in ("torch", "onnxruntime")}}
        print(json.dumps({"benchmark": arguments.name, **machine, **results}))


if __name__ == "__main__":
    main()
