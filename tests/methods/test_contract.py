"""What every method must do. A method that joins the list is tested here, with any settings in `SHORT`."""

import pytest
from torch.testing import assert_close

import archloom
from archloom import Budget
from archloom.methods.catalogue import METHODS, Listing
from archloom.methods.contract import Method, Proposals
from archloom.networks.relational.architecture import Relational
from archloom.nn import Choice
from archloom.run.trial import Proposal
from archloom.targets.cost import Cost
from archloom.targets.counting import count_network
from archloom.topology.graph import Graph
from examples.own_space import space as own_space
from tests.making import crash_repeatedly, weights

SHORT = {
    "gdas": {"search_epochs": 1, "search_size": 16},
    "mixpath": {"search_epochs": 3, "evaluations": 4},
    "relational": {"candidates": 4, "search_epochs": 1},
}
CASES = [*METHODS, *(f"{name}-own" for name, listing in METHODS.items() if listing.own_spaces)]
OTHER_SPACES = {"darts-frc": Budget(params="15k"), "mobile-groups": Budget(latency="50ms", macs="1M")}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=CASES)
def finished(request, stripes, quick, tmp_path_factory):
    """The options of a run, its folder and its result."""
    method, _, own = request.param.partition("-")
    options = {"method": method, "space": own_space if own else None, "budget": Budget(macs="3M"), **quick}
    if METHODS[method].spaces:
        options |= {"epochs": 12, "budget": Budget(macs="2M" if own else "1M"), **SHORT}
    if METHODS[method].spaces and not own:
        options["size"] = 16
    if request.param == "gdas":  # the cells of DARTS have so many layers that only `OTHER_SPACES` has them
        cells = {"width": 4, "depth": 1, "search_width": 4, "search_depth": 1, "least_spent": 0}
        options |= {"space": "nb201", "gdas": SHORT["gdas"] | cells}
    out = tmp_path_factory.mktemp(request.param)
    return options, out, archloom.search(stripes, out=out, **options)


def test_a_search_ends_in_a_trained_model_inside_the_budget(finished):
    options, out, result = finished
    module = archloom.load(out, space=options["space"] if callable(options["space"]) else None).module
    counts = count_network(module, result.size)
    assert (result.method, result.params, result.macs) == (options["method"], counts.params, counts.macs)
    assert result.macs <= options["budget"].macs
    assert result.test_accuracy > 0.8
    assert not any(isinstance(layer, Choice) for layer in module.modules())


def test_every_proposal_is_estimated_to_fit_and_several_race(finished):
    options, _, result = finished
    assert all(each.macs <= options["budget"].macs for each in result.candidates)
    assert len({str(each.architecture) for each in result.candidates}) == len(result.candidates)
    assert sum(bool(each.race) for each in result.candidates) > 1 or len(result.candidates) == 1


def test_its_report_is_drawn(finished):
    assert archloom.report(finished[1]).read_text().count("<svg") >= 3


def outcomes(result):
    found = [result.search.get(name) for name in ("choices", "scored", "graphs", "partition")]
    return result.winner, found, [(each.architecture, each.score, each.validation_loss) for each in result.candidates]


def test_a_run_that_crashes_in_every_stage_ends_as_an_unbroken_one(finished, stripes, tmp_path, monkeypatch):
    options, out, whole = finished
    crashes, result = crash_repeatedly(monkeypatch, lambda: archloom.search(stripes, out=tmp_path, **options))
    assert {"checkpoint-final", "model.onnx"} <= set(crashes)
    assert outcomes(result) == outcomes(whole)
    assert_close(weights(tmp_path), weights(out), rtol=0, atol=0)


@pytest.mark.parametrize(("space", "budget"), OTHER_SPACES.items())
def test_another_space_gives_a_network_inside_the_budget(stripes, tmp_path, space, budget):
    result = archloom.search(stripes, out=tmp_path, space=space, budget=budget, size=16, epochs=1, **SHORT)
    counts = count_network(archloom.load(tmp_path).module, result.size)
    assert (result.params, result.macs) == (counts.params, counts.macs)
    assert not budget.exceeded_by(Cost(result.params, result.macs, result.latency_ms))


class OneNetwork(Method):
    name = "one"

    def __init__(self, context, space):
        self.architecture = Relational(space=space, size=16, classes=3, graph=Graph.complete(2).code, scale=0.1)
        self.cost = context.target.measure(self.architecture.build(), 16, timed=False)

    def smallest(self):
        return self.cost

    def propose(self, deadline):
        return Proposals([Proposal(self.architecture, None, self.cost)])


def test_a_new_method_needs_one_line_in_the_list(stripes, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "one", Listing(f"{__name__}:OneNetwork", spaces=("cnn",)))
    result = archloom.search(stripes, out=tmp_path, method="one", epochs=12)
    assert (result.method, result.architecture["scale"], result.test_accuracy > 0.8) == ("one", 0.1, True)
