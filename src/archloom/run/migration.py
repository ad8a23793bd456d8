"""Reading a journal, also one that 0.4.0 left. That release wrote format 1, and kept a sweep's state apart."""

from typing import Any

from pydantic import ConfigDict

from archloom.records.folder import RunFolder
from archloom.records.result import FINAL, HeldOut, TrainingSummary, rung_name
from archloom.run.journal import Journal
from archloom.run.trial import Trial, TrialState
from archloom.storage import Document
from archloom.targets.cost import Cost

NOT_RECORDED = ("gdas setting",)  # the entries of a request's identity that 0.4.0 did not store
_NETWORKS_IN_A_GROUP = 4


class _Header(Document):
    model_config = ConfigDict(extra="ignore")


class _Journal(_Header):
    request: dict[str, Any]
    data_digest: str
    data_sample: int | None = None
    seconds: float = 0
    stage_seconds: dict[str, float] = {}  # noqa: RUF012  # pydantic copies defaults
    decided: dict[str, Any] = {}  # noqa: RUF012
    searches: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    candidates: tuple[dict[str, Any], ...] = ()
    finalists: tuple[int, ...] = ()
    rounds: int = 1
    trainings: dict[str, TrainingSummary] = {}  # noqa: RUF012

    def upgraded(self) -> Journal:
        """All that a run on text needs to resume. A run on images cannot, and keeps what ranks its finalists."""
        decided = self.decided
        language = {
            "width": decided.get("width of the found cell", decided.get("width")),
            "is_width_final": "width of the found cell" in decided,
            "search_width": decided.get("search width"),
            "closing_seconds": decided.get("closing"),
        }
        return Journal(
            **self.model_dump(include={"request", "data_digest", "data_sample", "seconds", "searches", "trainings"}),
            phase_seconds=self.stage_seconds,
            trials=list(map(self._trial, self.candidates)),
            states={"language": language} if "width" in decided else {},
        )

    def _trial(self, candidate: dict[str, Any]) -> Trial:
        number, state = candidate["id"], TrialState.PROPOSED
        if number in self.finalists:
            state = TrialState.FAILED if candidate["failure"] else TrialState.ADMITTED
        trainings = [name for rung in range(self.rounds) if (name := rung_name(number, rung)) in self.trainings]
        last = {"accuracy": candidate["validation_accuracy"], "loss": candidate["validation_loss"]}
        return Trial(
            **{name: candidate[name] for name in ("id", "method", "description", "architecture")},
            state=state,
            cost=Cost(candidate["params"], candidate["macs"], candidate["latency_ms"]),
            trainings=[*trainings, FINAL],  # only the leader is opened, and any final training was its own
            rungs=[HeldOut(**last, sharpness=candidate.get("sharpness", 1)) for _ in trainings],
        )


class _Sweep(Document):
    request: dict[str, Any]
    epochs: int
    rows: tuple[dict[str, Any], ...] = ()
    groups_done: int = 0

    def upgraded(self) -> Journal:
        request = dict(self.request)
        budget = {"latency_ms": None, "params": None, "macs": None, "seconds": request.pop("seconds", None)}
        digest, networks = request.pop("data"), sum(row["epoch"] == self.epochs for row in self.rows)
        state = {"epochs": self.epochs, "rows": self.rows, "group_size": _NETWORKS_IN_A_GROUP}
        state["trained"] = min(networks, _NETWORKS_IN_A_GROUP * self.groups_done)
        return Journal(request=request | {"budget": budget}, data_digest=digest, states={"sweep": state})


def read_journal(folder: RunFolder) -> Journal | None:
    """The folder's journal in today's form, or None if it has none."""
    if folder.journal.exists():
        is_old = _Header.read(folder.journal).format == 1
        return _Journal.read(folder.journal).upgraded() if is_old else Journal.read(folder.journal)
    sweep = folder.work / "sweep.json"
    return _Sweep.read(sweep).upgraded() if sweep.exists() else None
