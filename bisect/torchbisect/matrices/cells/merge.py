"""Lays the judged trials of one log, or of several machines' logs, out as the cells of one table.

A configuration is a combination (one value on each axis) with its switches (run-time settings). Its place is where it
lies in the table, with the axes that it leaves open filled in from its lock (its exact packages) and from the machine.
A cell is the result of one scenario, or of one test of a suite, at one place. A line is the ordered combinations that a
search bisected, which are its candidates.

A log may hold several commands. For each scenario, `PlannedScenario.latest` has the configurations that the last of
them meant to run, and `earlier` those of the others. Its `lines` are empty unless that command was a search.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd
from msgspec.structs import replace

from torchbisect.analysis.logs import JudgedLog
from torchbisect.analysis.trials import judge_tests
from torchbisect.evidence.failures.wording import masked
from torchbisect.matrices.cells.cell import FAILING, MEASURED, Cell, Cells, CellStatus
from torchbisect.matrices.cells.measuring import measure_cells, split_by_environment, with_notes_on_other_locks
from torchbisect.matrices.cells.places import Place, in_order, place_of, sort_axes, value_key, values_at
from torchbisect.matrices.cells.planned import Configuration, PlannedScenario, planned_scenarios
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.hardware import Gpu
from torchbisect.model.records import Record, Unbuildable
from torchbisect.model.scenario import Scenario, allows_python

_CellKey = tuple[str, Place]
"""A scenario's id, and a place."""

_APPLIES_TO_EVERY_TEST = (CellStatus.UNBUILDABLE, CellStatus.EXCLUDED, CellStatus.UNTESTABLE)
"""If a whole suite has one of these statuses, each of its tests has it too."""
_NOT_INSTALLED = "absent"


def cells_of(*logs: Iterable[Record]) -> Cells:
    """Make the table of some logs, each given as its records. A trial that several logs hold counts once."""
    judged_logs = [JudgedLog(log) for log in logs]
    if not judged_logs:
        judged_logs = [JudgedLog(())]  # An empty log still gives the frame of trials its columns.
    builder = _TableBuilder(judged_logs)
    cells, trials = builder.build()
    cells = _with_absence_spelled_out(_with_unresolved_cells_aligned(cells))
    places = {cell.place for cell in cells}
    axes = sort_axes({axis for place in places for axis, _ in place})
    return Cells(_title_of(judged_logs), _sorted(cells, axes), axes, trials)


def _with_unresolved_cells_aligned(cells: list[Cell]) -> list[Cell]:
    """Move a cell that could not be resolved to where other scenarios have its configuration, if that is one place.

    Without a lock, its place lacks the Python and the CUDA that the release comes with. In a table of several logs,
    each with its own packages, it would then get a row or a column to itself.
    """
    resolved_at = defaultdict(set)
    for cell in cells:
        if cell.lock:
            resolved_at[cell.combination, cell.switches].add(cell.place)
    taken = {(cell.scenario.id, cell.place) for cell in cells}

    aligned = []
    for cell in cells:
        candidates = () if cell.lock else resolved_at[cell.combination, cell.switches]
        places = [place for place in candidates if set(cell.place) <= set(place)]
        if len(places) == 1 and (cell.scenario.id, places[0]) not in taken:
            aligned.append(replace(cell, place=places[0]))
        else:
            aligned.append(cell)
    return aligned


def _with_absence_spelled_out(cells: list[Cell]) -> list[Cell]:
    """Rename the value `none` to `absent` on each axis that some cells have no value for.

    A package that must not be installed has the value `none`, and one that is simply not pinned is shown as `none` too.
    Without the renaming, two different cells would lie in the same place.
    """
    places = [dict(place) for place in {cell.place for cell in cells}]
    absent_somewhere = {axis for place in places for axis, value in place.items() if value == ABSENT}
    ambiguous = {axis for axis in absent_somewhere if any(axis not in place for place in places)}
    if not ambiguous:
        return cells

    renamed = []
    for cell in cells:
        values = dict(cell.place)
        for axis in ambiguous:
            if values.get(axis) == ABSENT:
                values[axis] = _NOT_INSTALLED
        renamed.append(replace(cell, place=tuple(values.items())))
    return renamed


def _title_of(logs: Sequence[JudgedLog]) -> str:
    """Return the newest title of the first log that has one."""
    for log in logs:
        for asked in reversed(log.questions):
            if asked.question.title:
                return asked.question.title
    return ""


def _sorted(cells: list[Cell], axes: Sequence[str]) -> tuple[Cell, ...]:
    """Sort cells by scenario, test and place."""
    places = {values_at(place, axes): place for place in {cell.place for cell in cells}}
    place_ranks = {places[point]: rank for rank, point in enumerate(in_order(places))}
    names = sorted({cell.scenario.name for cell in cells}, key=value_key)
    name_ranks = {name: rank for rank, name in enumerate(names)}
    return tuple(sorted(cells, key=lambda cell: (name_ranks[cell.scenario.name], cell.test, place_ranks[cell.place])))


class _TableBuilder:
    """Makes the cells that have trials, then those that were only planned, then those of a suite's single tests."""

    def __init__(self, logs: list[JudgedLog]) -> None:
        self._logs = logs
        self._plans = [planned_scenarios(log.questions) for log in logs]
        self._scenarios = _with_unique_names([planned.scenario for plans in self._plans for planned in plans])
        self._locks = {lock_id: lock for log in logs for lock_id, lock in log.locks.items()}
        self._cells: dict[_CellKey, Cell] = {}
        """The cells of whole scenarios."""
        self._measured_at: dict[tuple[str, Configuration, str | None], _CellKey] = {}
        """The cell of each scenario id, configuration and kind of GPU that has trials."""
        self._place = functools.cache(self._compute_place)

    def build(self) -> tuple[list[Cell], pd.DataFrame]:
        """Return all cells, and the judged trials that they add up."""
        trials = self._assign_trials_to_cells()
        keys = list(self._cells)
        blank_cells = list(self._cells.values())
        trials, other_trials = split_by_environment(trials, blank_cells)
        measured = with_notes_on_other_locks(measure_cells(blank_cells, trials, self._locks), other_trials)
        self._cells = dict(zip(keys, measured, strict=True))

        for log, plans in zip(self._logs, self._plans, strict=True):
            for planned, gpu in itertools.product(plans, log.gpus):
                self._add_planned_cells(log, planned, gpu)
        return [*self._cells.values(), *self._test_cells(trials)], trials

    def _compute_place(self, configuration: Configuration, lock_id: str, gpu: Gpu | None) -> Place:
        return place_of(*configuration, self._locks.get(lock_id), gpu)

    def _blank_cell(self, planned: PlannedScenario, configuration: Configuration, place: Place) -> Cell:
        """Make a cell without a result.

        It is incidental if a search made its combination up, to find a culprit or a workaround. `planned.candidates`
        are those that were asked for.
        """
        scenario = self._scenarios[planned.scenario.id]
        combination, switches = configuration
        incidental = bool(planned.lines) and combination not in planned.candidates
        options = planned.question.options
        return Cell(scenario, place, combination, switches, CellStatus.NOT_RUN, options=options, incidental=incidental)

    def _assign_trials_to_cells(self) -> pd.DataFrame:
        """Make a blank cell wherever there are trials. Return all logs' trials, with their cell's number in `cell`."""
        numbers: dict[_CellKey, int] = {}
        frames = []
        for log, plans in zip(self._logs, self._plans, strict=True):
            plans_by_id = {planned.scenario.id: planned for planned in plans}
            cell_numbers = []
            # A lean trial, which ran without the GPU's code, is placed by the full lock, so that both share a cell.
            rows = log.trials[["observation", "combination", "full_lock"]].itertuples(index=False, name=None)
            for observation, combination, full_lock in rows:
                planned = plans_by_id[observation.trial.scenario]
                configuration = (combination, observation.trial.switches)
                key = self._open_cell(planned, configuration, full_lock, observation.hardware.gpu)
                cell_numbers.append(numbers.setdefault(key, len(numbers)))
            trials = log.trials.assign(cell=pd.Series(cell_numbers, dtype=int))
            # Where two commands of one log measured a cell, as on two processors, it shows what the newer one saw.
            # A trial's `age` counts the log's commands back from the newest, which is 0.
            frames.append(trials[trials["age"] == trials.groupby("cell")["age"].transform("min")])
        # Empty frames would change the columns' types. If all are empty, one is kept for its columns.
        filled = [frame for frame in frames if len(frame)]
        merged = pd.concat(filled or frames[:1], ignore_index=True)
        # Several logs may hold the same trial.
        return merged.drop_duplicates(["cell", "id"])

    def _open_cell(
        self, planned: PlannedScenario, configuration: Configuration, lock_id: str, gpu: Gpu | None
    ) -> _CellKey:
        """Make sure that there is a cell for a trial, and return its key."""
        combination, _ = configuration
        place = self._place(configuration, lock_id, gpu)
        key = (planned.scenario.id, place)
        self._measured_at[planned.scenario.id, configuration, _gpu_kind(combination, gpu)] = key
        # Two combinations can share a place: one that leaves Python open and resolves to 3.11, and one that names 3.11.
        # The cell then carries the combination that the latest command asked for.
        existing = self._cells.get(key)
        if existing is None or (configuration in planned.latest and existing.combination != combination):
            self._cells[key] = self._blank_cell(planned, configuration, place)
        return key

    def _measured_cell(self, planned: PlannedScenario, configuration: Configuration, gpu: Gpu | None) -> Cell | None:
        """Return the cell in which a configuration's trials on this GPU lie, or None if it has no trial."""
        combination, _ = configuration
        key = self._measured_at.get((planned.scenario.id, configuration, _gpu_kind(combination, gpu)))
        if not key:
            return None
        return self._cells[key]

    def _add_planned_cells(self, log: JudgedLog, planned: PlannedScenario, gpu: Gpu | None) -> None:
        """Add the cells that were planned and have no trial. Of an earlier plan, only the unbuildable ones stay."""
        inferred = self._infer_results(planned, gpu)
        for configuration in planned.earlier | planned.latest:
            if self._measured_cell(planned, configuration, gpu):
                continue
            combination, _ = configuration
            resolved = log.resolved.get(combination)
            machines_gpu = None if combination.gpu else gpu  # A combination that names a GPU is placed by that.
            place = self._place(configuration, log.lock_ids.get(combination, ""), machines_gpu)
            cell = self._blank_cell(planned, configuration, place)
            required_python = planned.scenario.requires_python

            if isinstance(resolved, Unbuildable):
                # The rule `metadata` means that the library under test does not allow this torch or Python.
                status = CellStatus.EXCLUDED if resolved.rule == "metadata" else CellStatus.UNBUILDABLE
                cell = replace(cell, status=status, reason=resolved.reason)
            elif configuration not in planned.latest:
                continue
            elif configuration in inferred:
                status, reason = inferred[configuration]
                cell = replace(cell, status=status, reason=reason, lock=resolved)
            elif resolved and not allows_python(required_python, resolved.python):
                reason = f"the script requires Python {required_python}, and this is {resolved.python}"
                cell = replace(cell, status=CellStatus.EXCLUDED, reason=reason, lock=resolved)
            else:
                cell = replace(cell, lock=resolved)
            self._cells.setdefault((planned.scenario.id, place), cell)

    def _infer_results(self, planned: PlannedScenario, gpu: Gpu | None) -> dict[Configuration, tuple[CellStatus, str]]:
        """Infer a status and a reason for each candidate that a search skipped.

        That is possible where the nearest tested candidates on both sides pass, or both fail in the same way.
        """
        inferred = {}
        for line in planned.lines:
            configurations = [(candidate, planned.question.switches) for candidate in line.candidates]
            cells = [self._measured_cell(planned, configuration, gpu) for configuration in configurations]
            with_trials = [(position, cell) for position, cell in enumerate(cells) if cell]
            for (start, before), (end, after) in itertools.pairwise(with_trials):
                # `masked` takes out of a message the numbers and paths, which vary from run to run.
                alike = before.status is after.status and masked(before.reason) == masked(after.reason)
                if alike and before.status in MEASURED:
                    status = CellStatus.INFERRED_FAIL if before.status in FAILING else CellStatus.INFERRED_PASS
                    for configuration in configurations[start + 1 : end]:
                        inferred[configuration] = (status, before.reason)
        return inferred

    def _test_cells(self, trials: pd.DataFrame) -> list[Cell]:
        """Make a row of cells for each test that a suite reported anywhere."""
        test_trials = judge_tests(trials)
        if test_trials.empty:
            return []
        scenario_cells = list(self._cells.values())
        # Each test of each cell is a cell of its own, numbered as the groups are.
        groups = test_trials.groupby(["cell", "test"], sort=False)
        pairs = list(test_trials[["cell", "test"]].drop_duplicates().itertuples(index=False, name=None))
        blank_cells = [_blank_test_cell(scenario_cells[number], test) for number, test in pairs]
        cells = measure_cells(blank_cells, test_trials.assign(cell=groups.ngroup()), self._locks)

        tests_by_scenario = defaultdict(set)
        for cell in cells:
            tests_by_scenario[cell.scenario.id].add(cell.test)
        reported = set(pairs)
        for number, scenario_cell in enumerate(scenario_cells):
            for test in tests_by_scenario[scenario_cell.scenario.id]:
                if (number, test) not in reported:
                    cells.append(_unreported_test_cell(scenario_cell, test))
        return cells


def _blank_test_cell(scenario_cell: Cell, test: str) -> Cell:
    """Copy a scenario's cell for one of its tests, without the scenario's own counts."""
    return replace(scenario_cell, test=test, failures=0, trials=0, note="", metrics=(), fails_otherwise=False)


def _unreported_test_cell(scenario_cell: Cell, test: str) -> Cell:
    """Make the cell of a test where the suite gave no result for it."""
    cell = _blank_test_cell(scenario_cell, test)
    if cell.status in _APPLIES_TO_EVERY_TEST:
        return cell
    # A cell has an `example`, one of its trials, only if the suite was run.
    reason = "the suite gave no result for this test" if cell.example else ""
    return replace(cell, status=CellStatus.NOT_RUN, reason=reason)


def _gpu_kind(combination: Combination, gpu: Gpu | None) -> str | None:
    """Name the GPU that a combination runs on: its own value on that axis, or else the machine's card."""
    if combination.gpu:
        return combination.gpu
    if not gpu:
        return None
    return gpu.name


def _with_unique_names(scenarios: list[Scenario]) -> dict[str, Scenario]:
    """Index scenarios by id. Where different scenarios share a name, add the start of the id to each name."""
    by_id = {scenario.id: scenario for scenario in scenarios}
    name_uses = Counter(scenario.name for scenario in by_id.values())
    for scenario in list(by_id.values()):
        if name_uses[scenario.name] > 1:
            by_id[scenario.id] = replace(scenario, name=f"{scenario.name} ({scenario.id[:6]})")
    return by_id
