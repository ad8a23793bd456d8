"""The journal and the loop over the stages, with stages that train nothing."""

from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from archloom import ArchloomError, Budget
from archloom.arguments import make_request
from archloom.clock import Clock
from archloom.records.folder import RunFolder
from archloom.run.driver import run_stages
from archloom.run.policy import Policy
from archloom.run.run import Run
from archloom.run.stage import Stage, State
from archloom.run.trial import Proposal
from archloom.targets.cost import Cost


class Progress(State):
    key = "progress"
    steps: int = 0


class Grow(Stage):
    """Takes three steps of ten seconds, and then hands on a child of the trial that it was given."""

    phase = "search"

    def __init__(self, run, now, name, stop_at=None):
        self._run, self._now, self.name, self._stop_at = run, now, name, stop_at
        self.left, self.interrupted_with, self.intact = [], None, True

    def seconds(self, trials):
        return 100 + self._now.seconds

    def run(self, trials, deadline):
        state = self._run.track(Progress)
        while state.steps < 3 * (len(trials and self._run.trials) + 1):
            if state.steps == self._stop_at:
                raise KeyboardInterrupt
            self.left.append(deadline.left())
            self._now.seconds += 10
            state.steps += 1
        architecture = SimpleNamespace(describe=lambda: self.name, model_dump=lambda mode: {})
        return [self._run.add_trial("grow", Proposal(architecture, None, Cost(1, 1)), *trials[:1])]

    def is_intact(self):
        return self.intact

    def on_interrupt(self, trials):
        self.interrupted_with = [trial.description for trial in trials]


def opened(folder, **options):
    run = Run.open(make_request(Budget(time="1h"), None, options), RunFolder(folder), Clock())
    run.clock.resume(run.journal.seconds, {})
    return run


def test_a_resumed_run_skips_finished_stages_and_keeps_its_deadlines(now, tmp_path):
    run = opened(tmp_path)
    stages = [Grow(run, now, name, stop_at=4) for name in "abc"]
    with run.writing(), pytest.raises(KeyboardInterrupt):
        run_stages(run, stages)
    assert [stage.left for stage in stages] == [[100, 90, 80], [130], []]
    assert [stage.interrupted_with for stage in stages] == [None, ["a"], ["a"]]

    now.seconds += 1000
    run = opened(tmp_path)
    stages = [Grow(run, now, name) for name in "ab"]
    with run.writing():
        (last,) = run_stages(run, stages)
    assert [stage.left for stage in stages] == [[], [120, 110]]
    assert (last.description, run.trials[last.parent].description) == ("b", "a")
    assert opened(tmp_path).times() == {"seconds": 60, "stage_seconds": {"start": 0, "search": 60}}


def test_a_stage_whose_files_are_damaged_runs_again(now, tmp_path):
    run = opened(tmp_path)
    stage = Grow(run, now, "a")
    with run.writing():
        first, again = (run_stages(run, [stage]) for _ in range(2))
        stage.intact = False
        assert first == again != run_stages(run, [stage])


def test_a_stage_that_is_stopped_while_it_is_repeated_is_not_finished(now, tmp_path):
    run = opened(tmp_path)
    with run.writing():
        run_stages(run, [Grow(run, now, "a")])
        run.track(Progress).steps = 0
        repeated = Grow(run, now, "a", stop_at=1)
        repeated.intact = False
        with pytest.raises(KeyboardInterrupt):
            run_stages(run, [repeated])
    run = opened(tmp_path)
    run_stages(run, [resumed := Grow(run, now, "a")])
    assert len(resumed.left) == 2


@pytest.mark.parametrize(
    "line",
    [
        "race.share = -1",
        "race.hopeless_loss = 0.5",
        "race.images_by_finalists = {1 = 0}",
        "teacher.share = 1",
        "training.rate_shares = []",
        "time.reserve_seconds = nan",
    ],
)
def test_a_policy_that_cannot_work_is_refused(policy, line):
    with pytest.raises(ArchloomError, match=f"policy.{line.split()[0]}"):
        make_request(None, policy(line)["config"], {})


def test_one_method_s_share_leaves_the_others_alone(policy):
    request = make_request(None, policy("time.search_shares.gdas = 0.3")["config"], {})
    assert request.policy.time.search_shares == Policy().time.search_shares | {"gdas": 0.3}


def test_a_run_opens_after_a_name_has_left_the_policy(tmp_path):
    run = opened(tmp_path)
    with run.writing():
        run.save()
    run.folder.journal.write_text(run.folder.journal.read_text().replace("hopeless_loss", "retired"))
    assert opened(tmp_path).policy == Policy()


def test_a_run_resumes_with_the_policy_that_it_stored(tmp_path):
    run = opened(tmp_path)
    run.journal.policy = Policy(race={"share": 0.5})  # as another release might have had
    with run.writing():
        run.save()
    assert opened(tmp_path).plan.race_share() == 0.5 != Policy().race.share
    with pytest.raises(ArchloomError, match="another policy"):
        opened(tmp_path, policy={"race": {"share": 0.2}})


def test_state_is_checked_when_it_is_assigned(tmp_path):
    state = opened(tmp_path).track(Progress)
    for name, value in {"steps": "many", "step": 1}.items():
        with pytest.raises(ValidationError):
            setattr(state, name, value)


def test_a_folder_is_refused_while_another_process_has_it_and_after_it_has_changed_it(tmp_path):
    first, second = opened(tmp_path), opened(tmp_path)
    with first.writing():
        first.save()
        with pytest.raises(ArchloomError, match="Another archloom is working"), second.writing():
            pass
    with pytest.raises(ArchloomError, match="Another archloom has just worked"), second.writing():
        pass


def plan_for(seconds):
    return Run(make_request(Budget(time=f"{seconds}s"), None, {}), None).plan


@pytest.mark.usefixtures("now")
def test_more_time_never_means_fewer_finalists():
    plans = map(plan_for, (15, 60, 180, 3600))
    assert [plan.finalists(0.003, plan.race_share()) for plan in plans] == [1, 2, 4, 8]


@pytest.mark.usefixtures("now")
def test_the_race_gets_more_time_the_less_the_winner_needs():
    plan = plan_for(180)
    assert plan.race_share(60) < plan.race_share(15) == plan.race_share() < plan.race_share(7) < plan.race_share(1)
