"""`graphs sweep` as a run: its images and its one stage."""

from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager

from archloom.arguments import SweepRequest
from archloom.data.dataset import read_dataset
from archloom.data.layout import Layout
from archloom.data.sources import Data
from archloom.networks.relational.architecture import Relational
from archloom.run.driver import Workload
from archloom.run.run import Run
from archloom.run.stage import Stage
from archloom.stages.sweep import GATHER_BELOW, Rows, Sweep, SweepState
from archloom.topology.graph import Graph
from archloom.workers.choosing import choose_executor


class GraphStudy(Workload[Rows]):
    def __init__(self, data: Data, graphs: Sequence[Graph], request: SweepRequest, run: Run) -> None:
        self.run, self._graphs, self._request, self._state = run, graphs, request, run.track(SweepState)
        layout = Layout.among(dict(request))
        self._dataset = read_dataset(data, request.size, downloading=run.clock.paused, layout=layout)
        self.digest = self._dataset.digest

    def describe(self) -> list[str]:
        return self._dataset.summary.describe()

    @contextmanager
    def stages(self) -> Iterator[list[Stage]]:
        request, dataset = self._request, self._dataset
        size = request.size or max(16, min(dataset.train.native_size, 32 if request.space == "mlp" else 64))
        shape = {"space": request.space, "size": size, "classes": dataset.train.classes, "scale": request.width}
        template = Relational.model_validate({**shape, "graph": Graph.complete(2).code, "gather_below": GATHER_BELOW})
        largest = max(self._graphs, key=lambda graph: graph.nodes * (not graph.is_complete))
        template.replace(graph=largest.code).requiring_its_graph()
        with closing(choose_executor(request.ray, request.device, dataset.train + dataset.validation)) as executor:
            yield [Sweep(self.run, dataset, template, self._graphs, request.seeds, executor)]

    def is_finished(self) -> bool:
        return self._state.trained == len(self._graphs) * self._request.seeds

    def outcome(self) -> Rows:
        return self._state.rows

    def restore(self) -> None:
        self._state.write_table(self.run)

    def former_digests(self) -> Container[str]:
        return self._dataset.former_digests()

    def salvage(self) -> str:
        return "Further graphs could not be compared with those in its results.csv. Give a new --out."
