"""On simulated logs."""

from msgspec.structs import replace

from simulated_logs import P6000, PASSED, V100, Simulated, every_status, raised, suite
from torchbisect.matrices.cells.cell import frame_of
from torchbisect.matrices.cells.merge import cells_of
from torchbisect.model.combination import Combination
from torchbisect.model.hardware import Hardware
from torchbisect.model.outcome import Attestation, Check, Ending
from torchbisect.model.plans import Line, Purpose


def frame(*logs):
    return frame_of(cells_of(*(log.records for log in logs)))


def statuses(*logs, by="torch"):
    return frame(*logs).set_index(by)["status"].to_dict()


def only_cell(*logs):
    (cell,) = cells_of(*(log.records for log in logs)).cells
    return cell


def test_each_kind_of_cell_is_told_apart_in_release_order():
    assert list(statuses(every_status()).items()) == [
        ("2.0.0", "pass"),
        ("2.1.0", "fail"),
        ("2.2.0", "intermittent"),
        ("2.3.0", "untestable"),
        ("2.4.0", "cannot-be-built"),
        ("2.9.0", "excluded"),
        ("2.10.0", "not-run"),
    ]


def test_a_trial_in_two_logs_counts_once():
    log = Simulated().run("2.0.0", PASSED, raised())
    cell = only_cell(log, log)
    assert (cell.failures, cell.trials) == (1, 2)


def test_merged_logs_give_the_gpu_axis_with_each_machines_own_gaps():
    pascal = Simulated(gpu=P6000).plan("2.0.0", "2.1.0").run("2.0.0", raised()).refuse("2.1.0", rule="architecture")
    volta = Simulated(gpu=V100).plan("2.0.0", "2.1.0").run("2.0.0", PASSED)
    assert statuses(pascal, volta, by=["torch", "gpu"]) == {
        ("2.0.0", "sm_61"): "fail",
        ("2.0.0", "sm_70"): "pass",
        ("2.1.0", "sm_61"): "cannot-be-built",
        ("2.1.0", "sm_70"): "not-run",
    }


def test_one_machine_fills_what_another_left_unrun():
    one, other = (Simulated().plan("2.0.0", "2.1.0").run(release, PASSED) for release in ("2.0.0", "2.1.0"))
    assert frame(one, other)["status"].tolist() == ["pass", "pass"]


def test_a_lean_trial_is_no_evidence():
    assert statuses(Simulated().plan("2.0.0").run("2.0.0", raised(), lean=True)) == {"2.0.0": "not-run"}


def test_a_trial_that_loaded_another_torch_is_untestable():
    cell = only_cell(Simulated().run("2.0.0", PASSED, attestation=Attestation(torch="1.0.1")))
    assert (cell.status, cell.reason) == ("untestable", "loaded torch 1.0.1, not 2.0.0")


def test_torch_failing_to_import_is_a_failure():
    log = Simulated().run("2.0.0", raised("no libcudnn", "ImportError"), attestation=Attestation(import_failed=True))
    assert (only_cell(log).status, only_cell(log).reason) == ("fail", "ImportError: no libcudnn")


def test_a_failure_that_only_a_fork_shows_is_a_pass_with_a_note():
    log = Simulated().run("2.0.0", raised(), parent="p")
    assert (only_cell(log).status, only_cell(log).note) == ("fail", "not yet confirmed in a fresh process")
    cell = only_cell(log.run("2.0.0", PASSED, PASSED))
    assert (cell.status, cell.trials) == ("pass", 2)
    assert "failed in a forked one: RuntimeError: boom" in cell.note


def test_a_failure_of_one_processor_says_so():
    cell = only_cell(Simulated().run("2.0.0", PASSED).run("2.0.0", raised(), hardware=Hardware("Old Xeon")))
    assert cell.note == "failed on Old Xeon, and passed on other machines"


def test_an_edited_scenario_drops_its_earlier_trials():
    log = Simulated().plan("2.0.0").run("2.0.0", raised()).ask("repro", edition="new").plan("2.0.0")
    assert only_cell(log).status == "not-run"


def test_two_machines_different_scenarios_of_one_name_are_two_rows():
    one, other = Simulated().run("2.0.0", PASSED), Simulated().ask("repro", edition="new").run("2.0.0", raised())
    assert statuses(one, other, by="scenario") == {"repro (newrep)": "fail", "repro (repro-)": "pass"}


def test_a_combination_that_resolved_anew_keeps_only_its_newer_trials():
    log = Simulated().run("2.0.0", raised()).lock("2.0.0", build="new").run("2.0.0", PASSED, finished="2026-02-01")
    assert (only_cell(log).status, only_cell(log).trials) == ("pass", 1)


def test_a_cell_shows_only_the_lock_that_its_combination_has_now():
    log = Simulated().plan("2.0.0").lock("2.0.0", "a").run("2.0.0", raised())
    assert statuses(log.lock("2.0.0", "b")) == {"2.0.0": "not-run"}
    assert statuses(log.run("2.0.0", PASSED, finished="2026-02-01")) == {"2.0.0": "pass"}
    assert statuses(log.lock("2.0.0", "a")) == {"2.0.0": "fail"}
    assert statuses(log.refuse("2.0.0")) == {"2.0.0": "cannot-be-built"}


def test_a_cell_goes_by_the_combination_that_was_asked_for_last():
    named = Combination("2.0.0", python="3.11")
    log = Simulated().plan("2.0.0").run("2.0.0", raised()).ask("repro").plan(named).run(named, raised())
    assert only_cell(log).combination == named


def test_a_failure_under_another_logs_lock_is_noted():
    one = Simulated().lock("2.0.0", "a").run("2.0.0", raised())
    other = Simulated().lock("2.0.0", "b").run("2.0.0", PASSED, finished="2026-02-01")
    cell = only_cell(one, other)
    assert (cell.status, cell.note) == ("pass", "with other packages, a trial here failed: RuntimeError: boom")


def test_a_narrower_matrix_keeps_earlier_results_and_drops_earlier_intentions():
    log = Simulated().plan("2.0.0", "2.1.0", "2.2.0").run("2.0.0", PASSED).refuse("2.1.0").ask("repro").plan("2.3.0")
    assert statuses(log) == {"2.0.0": "pass", "2.1.0": "cannot-be-built", "2.3.0": "not-run"}


def test_only_cells_between_equal_neighbours_of_a_search_are_inferred():
    log = Simulated()
    candidates = tuple(Combination(f"2.{minor}.0") for minor in range(10))
    log.records.append(Line(Purpose.BOUNDARY, "torch", candidates, bad=6))
    log.run("2.0.0", PASSED).run("2.2.0", PASSED).run("2.4.0", raised()).run("2.6.0", raised())
    log.run("2.8.0", raised("something else"))
    unmeasured = frame(log)["status"].tolist()[1::2]
    assert unmeasured == ["inferred-pass", "not-run", "inferred-fail", "not-run", "not-run"]


def test_a_suite_has_a_row_for_each_test():
    log = Simulated().plan("2.0.0", "2.1.0", "2.2.0", "2.3.0").refuse("2.3.0", rule="metadata")
    log.run("2.0.0", suite(a=Ending.PASSED, b=Ending.SKIPPED)).run("2.1.0", suite(a=Ending.PASSED, b=Ending.RAISED))
    log.run("2.2.0", raised("cannot collect"))
    assert frame(log).groupby("test")["status"].apply(list).to_dict() == {
        "": ["pass", "fail", "fail", "excluded"],
        "a": ["pass", "pass", "not-run", "excluded"],
        "b": ["untestable", "fail", "not-run", "excluded"],
    }


def test_no_test_passes_in_a_trial_that_loaded_another_torch():
    log = Simulated().run("2.0.0", suite(a=Ending.PASSED), attestation=Attestation(torch="1.0.1"))
    assert frame(log)["status"].tolist() == ["untestable", "untestable"]


def test_metrics_are_medians_of_one_machine_and_one_kind_of_process():
    log = Simulated()
    for wall, fields in ((90, {"node": "other", "parent": "p"}), (1, {"parent": "p"}), (3, {"parent": "p"}), (50, {})):
        log.run("2.0.0", PASSED, metrics=(("wall", wall),), **fields)
    assert frame(log)["metric:wall"].tolist() == [2]


def test_an_own_environments_path_is_not_its_name():
    log = Simulated().plan(replace(Combination("2.0.0"), torch="env:/home/ada/venv"))
    assert "ada" not in frame(log).to_csv()


def test_a_failing_test_gives_its_own_message_as_the_reason():
    checks = (Check("a", Ending.RAISED, "ValueError: 3 rows"), Check("b", Ending.RAISED), Check("c", Ending.CRASHED))
    reasons = frame(Simulated().run("2.0.0", replace(raised(), checks=checks))).set_index("test")["reason"]
    assert reasons[["a", "b", "c"]].tolist() == ["ValueError: 3 rows", "failed", "killed by a signal"]
