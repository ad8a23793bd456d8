"""The options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


Data = Annotated[Path, typer.Argument(metavar="DATA", help="A folder, table, archive, Parquet, .npz; or text.")]
Arch = Annotated[str, typer.Argument(metavar="ARCH", help="An architecture.json, a timm name, gdas-v1, a genotype.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A run folder or an .onnx file.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder.")]
Out = Annotated[Path, option("RUN", "The run folder. The same command resumes it.")]
Time = Annotated[str | None, option("10m", "The whole wall clock; 10m unless --epochs is given.")]
Latency = Annotated[str | None, option("2ms", "Limit for one image on one CPU thread of this machine.")]
Params = Annotated[str | None, option("1M", "Limit on parameters.")]
Macs = Annotated[str | None, option("50M", "Limit on multiply-accumulates for one image.")]
MethodName = Annotated[str | None, option("NAME", "auto (default), assemble, finetune, gdas, mixpath or relational.")]
Space = Annotated[str | None, option("NAME", "The method's search space, such as darts, s1, mlp or recurrent.")]
Size = Annotated[int | None, option("PIXELS", "Fix the input size.")]
Epochs = Annotated[int | None, option("N", "Size the run by work, so that it repeats exactly.")]
Seed = Annotated[int | None, option("N", "The random seed; 0 by default.")]
Device = Annotated[str | None, option("NAME", "auto (default), cpu or cuda.")]
Ray = Annotated[str | None, option("ADDRESS", "Send independent work to this Ray cluster, such as head:6379.")]
Labels = Annotated[str | None, option("SOURCE", "If in doubt: folders, subfolders, names, a table or a column.")]
Group = Annotated[str | None, option("SOURCE", "What stays on one side: a column, subfolders, none or image.")]
Split = Annotated[str | None, option("COLUMN", "The column that gives the parts; none draws them anew.")]
Ignore = Annotated[list[str] | None, option("PATTERN", "Files or folders to leave out, such as masks; repeatable.")]
Config = Annotated[Path | None, option("FILE.toml", "Settings; options given here win over the file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
