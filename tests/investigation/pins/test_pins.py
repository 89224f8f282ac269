"""From a red update to pins that work, in a simulated index whose packages declare bounds. Every bug is planted."""

import random
import shlex
from types import SimpleNamespace

import pytest

from simulated_index import RELEASES, World, combination_of, lock_of, versions_of, with_python
from simulation import PASS, Machine, asked, raised, stated
from torchbisect.catalog.values import PublishedRelease
from torchbisect.execution.loop import Journal, run_search
from torchbisect.investigation.pins.commands import pin_commands
from torchbisect.investigation.pins.holding import hold_back
from torchbisect.investigation.pins.project import declared_requirements
from torchbisect.investigation.planning.scope import Scope
from torchbisect.investigation.stage import Tools
from torchbisect.investigation.stages import Investigation
from torchbisect.model.combination import ABSENT, Combination, Source
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.plans import Hold, Line, Purpose
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked
from torchbisect.readers.environment_spec import Spec
from torchbisect.reports.answer.rows import searched
from torchbisect.reports.answer.terminal import render_terminal


def search(world, good, bad, tool="pip", say=print, outlook=print, seconds=4.0, **options):
    """Return the answer, and the versions of each environment that was run. `say` gets the progress messages."""
    ends = (combination_of(good), combination_of(bad))
    line = Line(Purpose.BOUNDARY, "", ends, good=0, bad=1)
    machine = Machine(
        lambda trial: world.outcome(with_python(trial.combination), trial.only_tests),
        resolve=lock_of,
        can_fork=False,
        fresh=seconds,
    )
    planner = SimpleNamespace(scope=Scope(bad=Spec((), from_file=True, tool=tool)), catalog=world)
    tools = Tools(planner, line, SimpleNamespace(gpu=lambda _: None), SimpleNamespace(has=lambda lock: False))
    question = asked(command=True, explain=True, **{"repeat_seconds": 0.0} | options)
    journal = Journal(SimpleNamespace(earlier=[], append=machine.log.append))
    journal.append(question)
    progress = Progress()
    progress.say = say
    progress.outlook = outlook
    run_search(Investigation(question, tools, journal, progress), machine, journal, progress)
    return stated(machine.log), [versions_of(combination) for combination, _ in machine.built]


def printed_pins(statement):
    [command] = [line.strip() for line in render_terminal(statement, None).splitlines() if "pip install" in line]
    return dict(pin.split("==") for pin in shlex.split(command)[2:])


def random_world(seed):
    """Seven packages, of which the later ones need the earlier in a window that moves up with their own releases."""
    rng = random.Random(seed)
    names = [f"p{number}" for number in range(7)]
    requires = {}
    for position, name in enumerate(names):
        for needed in rng.sample(names[:position], min(position, rng.randint(0, 2))):
            below = rng.randint(0, 3)
            above = rng.choice((1, 2, 9))
            for major, version in enumerate(RELEASES, 1):
                requires.setdefault((name, version), []).append(f"{needed}>={max(1, major - below)},<{major + above}")
    bugs = {name: rng.choice(RELEASES[1:]) for name in rng.sample(names, rng.randint(1, 3))}
    return World(bugs, requires, as_suite=seed % 2 == 1), names


@pytest.mark.parametrize("seed", range(20))
def test_the_printed_pins_resolve_and_pass_and_no_mix_breaks_a_bound(seed):
    world, names = random_world(seed)
    bad = dict.fromkeys(names, RELEASES[-1])
    statement, environments = search(world, dict.fromkeys(names, RELEASES[0]), bad)

    pins = printed_pins(statement)
    advised = bad | pins
    assert world.broken_bounds(advised) == []
    assert world.active_bugs(advised) == []
    assert [mix for mix in environments if world.broken_bounds(mix)] == []
    assert statement.json["pins"] == [f"{name}=={version}" for name, version in pins.items()]
    first_culprit = statement.json["cause"].partition(",")[0].partition(".")[0]
    guilty = {first_culprit, *statement.json["inseparable"]} & world.bugs.keys()
    assert guilty
    if not statement.json["inseparable"]:
        assert statement.json["first_bad"][first_culprit] == world.bugs[first_culprit]
    for name, version in pins.items():
        for newer in RELEASES[RELEASES.index(version) + 1 :]:
            raised_alone = advised | {name: newer}
            assert world.broken_bounds(raised_alone) or world.active_bugs(raised_alone), f"{name} could be {newer}"


def test_each_bug_is_reported_with_its_own_release():
    world = World({"left": "3.0.0", "right": "5.0.0"}, as_suite=True)
    names = ("left", "middle", "right")
    said = []
    statement, _ = search(world, dict.fromkeys(names, "1.0.0"), dict.fromkeys(names, "6.0.0"), say=said.append)
    assert [line for line in said if line.startswith("Works")] == ["Works: pip install left==2.0.0 right==4.0.0"]
    assert [line for line in said if "further cause" in line] == [
        "Looking for a further cause. With left held back, the bad end still fails, in t.py::test_right"
    ]
    answer = statement.json
    assert answer["culprits"] == ["left", "right"]
    assert answer["first_bad"]["left"] == "3.0.0"
    [other] = answer["others"]
    assert (other["culprits"], other["last_good"]["right"], other["first_bad"]["right"]) == (
        ["right"],
        "4.0.0",
        "5.0.0",
    )
    assert answer["pins"] == ["left==2.0.0", "right==4.0.0"]
    text = render_terminal(statement, None)
    assert "right 5.0.0 breaks t.py::test_right" in text
    assert "3 of 4 tests passed" in text
    assert "only what broke (2 tests)" in text
    assert "not the cause" not in text


def test_a_slow_suites_culprit_and_pins_are_printed_before_the_repeats_that_only_make_them_surer():
    ends = [dict.fromkeys(("lib", "other"), version) for version in ("1.0.0", "6.0.0")]
    said = []
    search(World({"lib": "4.0.0"}, as_suite=True), *ends, say=said.append, seconds=20.0, repeat_seconds=600.0)
    culprit = said.index("Culprit: it passes with lib 3.0.0, and fails with lib 4.0.0.")
    works = said.index("Works: pip install lib==3.0.0")
    assert works == culprit + 2, "one run of the whole suite lies between them"
    assert culprit <= 20
    assert len(said) - works > 20


def test_pins_that_were_printed_are_taken_back_if_a_repeat_fails():
    world = World({"lib": "4.0.0"})
    runs_with_pins = []

    def outcome(versions, _):
        if (versions["lib"], versions["other"]) == ("3.0.0", "6.0.0"):
            runs_with_pins.append(versions)
            if len(runs_with_pins) > 1:
                return World.outcome(world, {"lib": "4.0.0"})
        return World.outcome(world, versions)

    world.outcome = outcome
    said = []
    ends = [dict.fromkeys(("lib", "other"), version) for version in ("1.0.0", "6.0.0")]
    statement, _ = search(world, *ends, say=said.append, seconds=20.0)
    assert "In doubt again, after further runs: Works: pip install lib==3.0.0" in said
    assert statement.json["pins"] != ["lib==3.0.0"]


def test_a_missing_package_is_added_to_the_bad_end_itself_in_the_words_of_the_users_tool(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchbisect.investigation.workarounds.stage.is_sandbox", lambda backend: True)
    world = World({})

    def outcome(versions, _):
        missing = [name for name in ("exporter", "dtypes") if versions["lib"] >= "4" and name not in versions]
        return raised("ModuleNotFoundError", f"No module named '{missing[0]}'") if missing else PASS

    world.outcome = outcome
    bad = {"lib": "6.0.0", "other": "6.0.0", "dtypes": "1.0.0"}
    statement, environments = search(world, {"lib": "1.0.0", "other": "1.0.0"}, bad, tool="uv")
    assert [versions for versions in environments if "exporter" in versions] == [bad | {"exporter": "6.0.0"}]
    assert statement.advice == ["add exporter: uv add exporter==6.0.0"]


def test_the_good_end_is_not_run_again_for_lacking_a_package_that_the_bad_end_adds():
    good = {"core": "1.0.0", "other": "1.0.0"}
    _, run = search(World({"core": "3.0.0"}), good, {"core": "6.0.0", "other": "2.0.0", "added": "1.0.0"})
    assert run.count(good) == 1


def model_that_needs_a_new_hub(fails, since):
    """A failure that names `model`, whose releases refuse the good end's `hub` from one of them on."""
    world = World({}, {("model", version): ["hub>=2"] for version in RELEASES if version >= since})
    world.outcome = lambda versions, _: raised("ValueError", "model is wrong") if fails(versions) else PASS
    return search(world, *(dict.fromkeys(("hub", "model", "other"), version) for version in ("1.0.0", "6.0.0")))


def test_what_the_named_culprit_brings_along_is_not_tried_alone_if_it_stays_put_at_the_boundary():
    statement, run = model_that_needs_a_new_hub(lambda versions: versions["model"] >= "3", since="5")
    assert (statement.json["culprits"], statement.json["inseparable"]) == (["model"], [])
    assert statement.json["first_bad"]["model"] == "3.0.0"
    assert {"hub": "6.0.0", "model": "1.0.0", "other": "1.0.0"} not in run


def test_what_the_named_suspect_brings_along_is_still_convicted_if_it_changes_at_the_boundary():
    statement, _ = model_that_needs_a_new_hub(lambda versions: versions["hub"] >= "2", since="5")
    assert (statement.json["culprits"], statement.json["first_bad"]["hub"]) == (["hub"], "2.0.0")


def test_only_the_boundary_that_the_blame_has_moved_to_is_repeated_after_the_pins():
    requires = {("model", version): ["hub<3"] if version < "4" else ["hub>=2"] for version in RELEASES}
    world = World({}, requires)
    world.outcome = lambda versions, _: raised("ValueError", "wrong") if versions["model"] >= "4" else PASS
    ends = [dict.fromkeys(("hub", "model", "other"), version) for version in ("1.0.0", "6.0.0")]
    said = []
    statement, _ = search(world, *ends, say=said.append, outlook=said.append, seconds=1.0, repeat_seconds=600.0)
    assert statement.json["culprits"] == ["model"]
    assert statement.json["confidence"] >= 0.95
    works = next(position for position, line in enumerate(said) if line.startswith("Works"))
    assert any("so far hub" in line for line in said[:works])
    assert any("so far model" in line for line in said[works:])
    assert not any("so far hub" in line for line in said[works:])


def test_code_that_moved_to_a_new_package_is_followed_there():
    requires = {("meta", version): ["core>=1"] for version in RELEASES[2:]}
    world = World({"core": "4.0.0"}, requires)
    # Nothing imports the new package until the old one needs it.
    world.outcome = lambda versions, _: World.outcome(world, versions) if versions["meta"] >= "3" else PASS
    statement, _ = search(world, {"meta": "1.0.0"}, {"meta": "6.0.0", "core": "6.0.0"})
    assert statement.json["culprits"] == ["core"]
    assert statement.json["first_bad"]["core"] == "4.0.0"
    assert statement.json["pins"] == ["core==3.0.0"]


@pytest.mark.parametrize(("yanked", "pin"), [(("3.0.0",), "2.0.0"), (("1.0.0", "2.0.0", "3.0.0"), "3.0.0")])
def test_a_yanked_release_is_the_last_good_one_but_is_pinned_only_if_no_other_works(yanked, pin):
    ends = [dict.fromkeys(("lib", "other"), version) for version in ("1.0.0", "6.0.0")]
    statement, _ = search(World({"lib": "4.0.0"}, yanked=yanked), *ends)
    assert statement.json["last_good"]["lib"] == "3.0.0"
    assert printed_pins(statement) == {"lib": pin}
    [works] = [detail for detail in statement.details if detail.label == "Works"]
    assert (f"though lib {pin} was yanked" in str(works)) == (pin in yanked)


def test_a_new_package_that_is_the_culprit_is_removed_and_what_needs_it_is_held():
    requires = {("app", version): ["plugin"] for version in RELEASES[3:]}
    good = {"app": "1.0.0", "other": "1.0.0", "plugin": ABSENT}
    statement, _ = search(World({"plugin": "1.0.0"}, requires), good, dict.fromkeys(good, "6.0.0"))
    assert statement.json["culprits"] == ["plugin"]
    assert statement.json["pins"] == ["app==3.0.0", "plugin<0"]
    [works] = [detail for detail in statement.details if detail.label == "Works"]
    assert works.verbatim == ["pip install app==3.0.0", "pip uninstall plugin"]
    assert [row[0] for row in searched(statement)[1]] == ["not installed", "6.0.0"]


def test_a_python_that_is_the_culprit_is_held_and_the_next_bug_is_found_under_it():
    world = World({"python": "3.13", "lib": "4.0.0"}, as_suite=True)
    pythons = ("3.11", "3.12", "3.13")
    releases_between = world.between
    world.between = lambda name, *ends: pythons if name == "python" else releases_between(name, *ends)
    statement, _ = search(world, {"python": "3.11", "lib": "1.0.0"}, {"python": "3.13", "lib": "6.0.0"}, "conda")
    assert statement.json["pins"] == ["lib==3.0.0", "python==3.12"]
    assert "conda install python=3.12\n" in render_terminal(statement, None)


@pytest.mark.parametrize("first_bad", RELEASES[1:])
def test_the_table_has_what_changed_in_order_and_no_row_twice(first_bad):
    ends = [dict.fromkeys(("lib", "other"), version) for version in ("1.0.0", "6.0.0")]
    statement, _ = search(World({"lib": first_bad}), *ends)
    headings, rows = searched(statement)
    columns = headings.index("result")
    assert headings[:columns] in (["lib"], ["lib", "the rest"])
    assert [row[0] for row in rows] == sorted(row[0] for row in rows)
    assert len({tuple(row[:columns]) for row in rows}) == len(rows)


def test_a_release_that_no_other_package_goes_with_is_named_and_not_run():
    requires = {("app", version): ["lib!=3.0.0"] for version in RELEASES}
    ends = [{"app": "1.0.0", "lib": version} for version in ("1.0.0", "6.0.0")]
    statement, environments = search(World({"lib": "4.0.0"}, requires), *ends)
    assert "3.0.0" not in [versions["lib"] for versions in environments]
    assert "(3.0.0 was not run)" in statement.headline
    assert statement.json["pins"] == ["lib==2.0.0"]


@pytest.mark.parametrize(("module", "most_run"), [("app.old", 1), ("lib.old", 6)])
def test_releases_that_need_a_companion_which_cannot_be_imported_are_not_all_run(module, most_run):
    releases = ["1.0.0", *(f"2.{minor}.0" for minor in range(20)), "3.0.0", "4.0.0"]
    requires = {("app", "1.0.0"): ["lib<2"], ("app", "2.0.0"): ["lib>=2"], ("app", "3.0.0"): ["lib>=3"]}
    world = World({"lib": "2.0.0"}, requires)
    offered = {"lib": releases, "app": RELEASES[:3]}
    world.published = lambda name, base, nvidia: [
        PublishedRelease(version, installable=True) for version in offered[name]
    ]
    world.between = lambda name, low, high, _: offered[name][offered[name].index(low) : offered[name].index(high) + 1]
    no_import = raised("ModuleNotFoundError", f"No module named '{module}'", f"import {module}")
    world.outcome = lambda versions, _: no_import if versions["app"] == "2.0.0" else World.outcome(world, versions)

    statement, environments = search(world, {"app": "1.0.0", "lib": "1.0.0"}, {"app": "3.0.0", "lib": "4.0.0"})
    assert sum(versions["app"] == "2.0.0" for versions in environments) <= most_run
    assert statement.headline.startswith("Passes in lib 1.0.0 and fails in lib 3.0.0 (2.")
    assert "could not be tested, and 2." in statement.headline
    named = " ".join(statement.json["notes"])
    run = {versions["lib"] for versions in environments}
    assert [version for version in releases if version not in run and version not in named] == []
    assert statement.json["pins"] == ["app==1.0.0", "lib==1.0.0"]


def test_an_earlier_commits_lock_that_fails_too_points_at_the_project():
    ends = [dict.fromkeys(("lib", "other"), version) for version in ("2.0.0", "6.0.0")]
    statement, environments = search(World({"lib": "1.0.0"}), *ends, good_commit="abc123")
    assert len(environments) == 2
    assert "project's own change" in statement.headline
    assert "git bisect start HEAD abc123 && git bisect run bisect shell " in render_terminal(statement, None)
    assert "lib=2.0.0" in statement.reproduce[2]


@pytest.mark.parametrize(
    ("tool", "source", "commands"),
    [
        ("uv", Source.PIP, ["uv lock -P lib==1.0", "uv add six==1.16"]),
        ("poetry", Source.PIP, ["poetry add lib==1.0 six==1.16"]),
        ("", Source.PIP, ["pip install lib==1.0 six==1.16"]),
        ("conda", Source.CONDA, ["conda install lib==1.0 six==1.16"]),
    ],
)
def test_pins_are_spelled_for_the_users_tool(tool, source, commands):
    combination = Combination("", source, packages=(("lib", "2.0"),))
    hold = Hold(combination, combination, "lib", "1.0", tool=tool)
    assert pin_commands({"lib": "1.0", "six": "1.16"}, Locked(combination, lock_of(combination)), hold) == commands


def test_a_bound_of_the_projects_own_that_refuses_a_pin_is_rewritten_first(tmp_path, monkeypatch):
    groups = '[dependency-groups]\ntests = ["Lib>=2", {include-group = "other"}]\n'
    (tmp_path / "pyproject.toml").write_text(f'[project]\ndependencies = ["lib>=0.5"]\n{groups}')
    monkeypatch.chdir(tmp_path)
    combination = Combination("", packages=(("lib", "2.0"),))
    hold = Hold(combination, combination, "lib", "1.0", tool="uv", declared=declared_requirements("uv"))
    commands = pin_commands({"lib": "1.0"}, Locked(combination, lock_of(combination)), hold)
    assert commands == ["uv add --frozen --group tests lib==1.0", "uv lock -P lib==1.0"]


def test_a_conda_package_that_refuses_the_held_release_is_held_too():
    world = World({})
    depends = {version: ("python >=3.8", f"lib >={version},<9.0a0", "blas * mkl") for version in RELEASES}
    records = [SimpleNamespace(version=version, depends=depends[version]) for version in RELEASES]
    world.channels = SimpleNamespace(records=lambda name: records if name == "app" else [])

    def end(version):
        packages = tuple(Package(name, version, Kind.CONDA, subdir="noarch") for name in ("app", "lib"))
        pins = (("app", version), ("lib", version))
        return Locked(Combination("", Source.CONDA, packages=pins), Lock("", Source.CONDA, "3.11", packages))

    held = hold_back(world, end("1.0.0"), end("6.0.0"), {"lib": "4.0.0"}, "lib")
    assert dict(held.packages) == {"app": "4.0.0", "lib": "4.0.0"}


def world_with_release_candidates(first_bad):
    """hub 2 goes only with the release candidates of app 3, and hub 3 only with those or with app 3 itself."""
    offered = {
        "app": ["1.0.0", "2.0.0", "3.0.0rc0", "3.0.0rc1", "3.0.0rc2", "3.0.0"],
        "hub": ["1.0.0", "1.1.0", "2.0.0", "3.0.0"],
    }
    requires = {("app", version): ["hub>=2" if "rc" in version else "hub<2"] for version in offered["app"]}
    world = World({"app": first_bad}, requires | {("app", "3.0.0"): ["hub>=3"]})

    def between(name, first, second, _):
        low, high = sorted(map(offered[name].index, (first, second)))
        return [version for version in offered[name][low : high + 1] if "rc" not in version or "rc" in first + second]

    world.between = between
    world.published = lambda name, base, nvidia: [
        PublishedRelease(version, installable=True) for version in offered[name]
    ]
    planted = world.outcome
    world.outcome = lambda versions, _: PASS if planted(versions) is PASS else raised("ValueError", "hub refuses app")
    return world


def test_a_release_candidate_that_only_a_mix_needed_is_neither_pinned_nor_the_last_good_release():
    world = world_with_release_candidates("3.0.0")
    statement, environments = search(world, {"hub": "1.0.0", "app": "1.0.0"}, {"hub": "3.0.0", "app": "3.0.0"})
    assert any("rc" in versions["app"] for versions in environments)
    answer = statement.json
    assert (answer["culprits"], answer["inseparable"]) == (["app"], [])
    assert (answer["last_good"]["app"], answer["first_bad"]["app"]) == ("2.0.0", "3.0.0")
    assert answer["pins"] == ["app==2.0.0", "hub==1.1.0"]


@pytest.mark.parametrize(("good", "pin"), [("1.0.0", "2.0.0"), ("3.0.0rc0", "3.0.0rc2")])
def test_a_release_candidate_is_held_only_for_a_user_who_had_one(good, pin):
    ends = [
        combination_of({"app": good, "hub": "2.0.0" if "rc" in good else "1.0.0"}),
        combination_of({"app": "3.0.0", "hub": "3.0.0"}),
    ]
    locked = [Locked(end, lock_of(end)) for end in ends]
    held = hold_back(world_with_release_candidates("3.0.0"), *locked, {"app": "3.0.0rc2"}, "app")
    assert held.value("app") == pin


def test_a_mix_is_named_from_the_nearer_end_and_no_two_have_one_name():
    names = [f"p{number:02}" for number in range(24)]
    world = World({"p11": "4.0.0"})

    def outcome(versions, _):
        return raised("AssertionError", "no name") if world.active_bugs(versions) else PASS

    world.outcome = outcome
    said = []
    _, mixes = search(world, dict.fromkeys(names, "1.0.0"), dict.fromkeys(names, "6.0.0"), say=said.append)
    lines = [line for line in said if line.startswith(("old ", "new ")) and "copying its sources" not in line]
    labels = {line.partition(": ")[0] for line in lines}
    assert "new packages + p11 3.0.0" in labels
    assert len(labels) == len({frozenset(mix.items()) for mix in mixes})
