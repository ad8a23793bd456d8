"""Messages and progress bars. All go to stderr, which leaves stdout to results."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_INTERVAL_SECONDS, _LONGEST_SILENCE_SECONDS = 15, 20
_is_silent = False
_last_output = 0.0


def fall_silent() -> None:
    """Turn off this process's messages. A worker does so, as its driver does the talking."""
    global _is_silent
    _is_silent = True


def is_silent() -> bool:
    return _is_silent


def say(message: str) -> None:
    global _last_output
    _last_output = time.monotonic()
    if not _is_silent:
        print(message, file=sys.stderr, flush=True)


@contextmanager
def breaking_silence() -> Iterator[None]:
    """Within the block, write a line whenever there has been no output for long, so that a log shows signs of life."""
    started, done = time.monotonic(), threading.Event()

    def patience() -> float:
        return max(started, _last_output) + _LONGEST_SILENCE_SECONDS - time.monotonic()

    def watch() -> None:
        while not done.wait(patience()):
            if patience() <= 0:
                say(f"  Still working after {time.monotonic() - started:.0f} s.")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def count(number: float) -> str:
    """1234567 as 1.23M."""
    for suffix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= 0.9995 * unit:
            return f"{number / unit:.3g}{suffix}"
    return f"{number:.0f}"


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[..., None]]:
    """Yield `update(fraction, detail="")`. A log file gets an occasional line in place of the bar."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True, force_terminal=False if _is_silent else None)
    label, status = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}"))
    columns = (label, BarColumn(), TaskProgressColumn(), status)
    started = logged = time.monotonic()
    first_fraction: float | None = None  # resumed work does not start at zero
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal)
    task = bar.add_task(description, total=1, status="")

    def update(fraction: float, detail: str = "") -> None:
        global _last_output
        nonlocal logged, first_fraction
        now, fraction = time.monotonic(), min(fraction, 1)
        if first_fraction is None:
            first_fraction = fraction
        if fraction > first_fraction:
            minutes, seconds = divmod(round((now - started) * (1 - fraction) / (fraction - first_fraction)), 60)
            detail = f"{minutes}:{seconds:02} left  {detail}"
        bar.update(task, completed=fraction, status=detail)
        if not bar.disable:
            _last_output = now
        elif now - logged > _LOG_INTERVAL_SECONDS:
            logged = now
            say(f"  {description}: {fraction:.0%}  {detail}")

    with bar:
        yield update
