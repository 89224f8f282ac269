"""What single passes propose, and what is never proposed."""

import ast

import pytest

from oracle import watch
from torchbisect.investigation.shrinking import finishing
from torchbisect.investigation.shrinking.passes import (
    classes,
    deleting,
    inlining,
    processes,
    simplifying,
    unwrapping,
    values,
)
from torchbisect.investigation.shrinking.reduction import Reduction, edited
from torchbisect.investigation.shrinking.script import Script
from torchbisect.investigation.shrinking.watching import WatchedCopy
from torchbisect.probe.expressions import ValueWriter


def failing_at_its_end(text):
    script = Script(ast.unparse(ast.parse(text)))
    script.fails_at([len(script.lines)])
    return script


def proposals(edits, text):
    script = failing_at_its_end(text)
    return [smaller.text.replace("\n\n", "\n") for edit in edits(script) if (smaller := edited(script, edit))]


@pytest.mark.parametrize(
    ("edits", "text", "expected"),
    [
        (deleting.delete_statements, "a = f()\nb = g(a)\nh(b)\nfail()", "fail()"),
        (deleting.keep_what_the_failure_reads, "a = f()\nb = g()\nh(a)\nfail(a)", "a = f()\nfail(a)"),
        (
            unwrapping.unwrap_blocks,
            "for i, x in enumerate(xs):\n    if x:\n        break\n    f(i, x)\ng()",
            "i = 0\nx = next(iter(xs))\nif x:\n    pass\nf(i, x)\ng()",
        ),
        (unwrapping.unwrap_blocks, "with open('a') as file:\n    load(file)", "file = 'a'\nload(file)"),
        (
            inlining.inline_functions,
            "def f(x, k=2):\n    y = g(x)\n    return y * k\ny = h()\nfail(f(y + 1), y)",
            "y = h()\nx = y + 1\ny2 = g(x)\nfail(y2 * 2, y)",
        ),
        (
            processes.run_in_one_process,
            "n = 2\ndef work(rank, path):\n    join(path, rank, n)\nmp.spawn(work, args=('store',), nprocs=n)",
            "def work(rank, path):\n    join(path, rank, 1)\nwork(0, 'store')",
        ),
        (processes.run_in_one_process, "f(2, world_size=2)\nspawn(work, (2,), 2)", "f(2, world_size=1)\nwork(0, 1)"),
        (processes.run_in_one_process, "Loader(rows, num_workers=2, persistent_workers=True)", "Loader(rows)"),
        (
            simplifying.drop_compiling,
            "@torch.compile\ndef f():\n    re.compile(a)\ntorch.compile(net, dynamic=True)(f())",
            "def f():\n    re.compile(a)\nnet(f())",
        ),
        (simplifying.run_one_round, "fit(max_epochs=20, width=20)", "fit(max_epochs=1, width=20)"),
        (simplifying.drop_options, "Loader(rows, batch_size=32, shuffle=True)", "Loader(rows, batch_size=32)"),
        (
            deleting.empty_hooks,
            "class A:\n    def f(self):\n        return 1\n    def step(self):\n        return self.f()\nfit(A())",
            "class A:\n    def f(self):\n        return 1\n    def step(self):\n        pass\nfit(A())",
        ),
        (inlining.inline_aliases, "a = f()\nb = a\nfail(b, b)", "a = f()\nfail(a, a)"),
        (inlining.merge_first_updates, "rows = []\nx = f()\nrows.append(x)\ng(rows)", "x = f()\nrows = [x]\ng(rows)"),
        (inlining.merge_first_updates, "total = 0.0\ntotal += f()\ng(total)", "total = f()\ng(total)"),
        (inlining.drop_unread_targets, "a, b = fail()", "fail()"),
        (simplifying.drop_steps, "x = {'a': f(), 'b': 1}['a']", "x = f()"),
        (
            classes.share_objects,
            "class Net:\n    n = 1\nfirst = Net().eval()\nload(Net(), first)",
            "class Net:\n    n = 1\nfirst = Net().eval()\nload(first, first)",
        ),
        (
            classes.use_parts,
            "class Net:\n    def __init__(self, n):\n        self.a = Linear(n, 2)\nfail(Net(3), Net(n=4))",
            "fail(Linear(3, 2), Linear(4, 2))",
        ),
        (inlining.split_assignments, "x, y = [1, 2]\nfail(x)", "x = 1\nfail(x)"),
        (inlining.inline_variables, "x = f()\nx = g(x)\nfail(x, x)", "x = g(f())\nfail(x, x)"),
        (
            inlining.share_imports,
            "import torch\nimport torch.nn.functional as F\nF.relu(torch.ones(1))",
            "import torch\ntorch.nn.functional.relu(torch.ones(1))",
        ),
        (
            classes.inline_constructors,
            "class A(B):\n    def __init__(self, n):\n        super().__init__(n)\n        self.k = n\na = A(3)\nf(a)",
            "a = B(3)\na.k = 3\nf(a)",
        ),
        (
            simplifying.drop_options,
            "Trainer(max_epochs=2, logger=False, callbacks=[best, Stop(patience=2)]).fit(model, quiet=True)",
            "Trainer(max_epochs=2, callbacks=[best]).fit(model, quiet=True)",
        ),
        (
            deleting.delete_unread_attributes,
            "class C:\n    a: int = 1\n    b: int = 2\n    c: int = 3\nf(C(c=4).a)",
            "class C:\n    a: int = 1\n    c: int = 3\nf(C(c=4).a)",
        ),
        (deleting.delete_unread_imports, "from art import pen, ink, font\npen()", "from art import pen, font\npen()"),
    ],
)
def test_a_pass_first_proposes(edits, text, expected):
    assert proposals(edits, text)[0] == expected


def watched_proposals(edits, text):
    script = failing_at_its_end(text)
    script.watched = watch(script)
    return [smaller.text for edit in edits(script) if (smaller := edited(script, edit, sweeps=True))]


def test_a_dataset_becomes_a_list_of_its_first_item():
    text = "class Rows:\n    def __getitem__(self, i):\n        k = i + 5\n        return k, 'a'\nprint(Rows()[1])"
    assert watched_proposals(values.values_for_datasets, text) == ["print(([(6, 'a')] * 64)[1])"]


def test_a_batch_takes_the_place_of_all_that_made_it():
    text = "rows = list(range(9))\nrows.reverse()\nbatch = rows[:2]\nprint(batch)"
    assert watched_proposals(values.values_for_assignments, text) == ["batch = [8, 7]\nprint(batch)"]


def test_the_settings_of_one_object_are_put_in_without_those_of_another():
    text = "first = {'a': 1}\nsecond = {'b': 2}\nprint(first['a'], second['b'])"
    assert "second = {'b': 2}\nprint(1, second['b'])" in watched_proposals(values.values_for_settings, text)


def test_the_failures_inputs_are_also_kept_with_their_later_assignments():
    found = proposals(deleting.keep_what_the_failure_reads, "x = f()\nx = g(x)\nh(x)\nfail(x)")
    assert found == ["x = f()\nfail(x)", "x = f()\nx = g(x)\nfail(x)"]


def test_no_candidate_reads_a_name_that_it_has_lost():
    assert proposals(deleting.delete_statements, "x = f()\nx = g(x)\nfail(x)") == ["x = f()\nfail(x)"]


def test_the_failing_check_is_never_made_stricter():
    text = "assert allclose(f(a, 8), b, atol=1, rtol=0.1)"
    for edits in (simplifying.drop_arguments, simplifying.drop_steps):
        found = proposals(edits, text)
        assert found
        assert all(one.startswith("assert allclose(") and one.endswith("b, atol=1, rtol=0.1)") for one in found)


def test_a_list_that_a_loop_fills_is_not_merged_with_its_append():
    assert proposals(inlining.merge_first_updates, "rows = []\nfor x in xs:\n    rows.append(x)\nfail(rows)") == []


def test_a_class_with_one_object_becomes_functions_and_variables():
    text = (
        "class Run:\n    def __init__(self, n):\n        self.net = make(n)\n"
        "    def step(self, k):\n        self.net.step(k)\n        log(k)\n"
        "    def both(self):\n        self.step(1)\n        self.step(2)\n"
        "run = Run(3)\nrun.both()\nfail(run.step(4), run.net)"
    )
    script = failing_at_its_end(text)
    (edit,) = classes.dissolve_classes(script)
    assert edited(script, edit, sweeps=True).text.replace("\n\n", "\n") == (
        "def step(k):\n    net.step(k)\n    log(k)\ndef both():\n    step(1)\n    step(2)\n"
        "net = make(3)\nboth()\nfail(step(4), net)"
    )


def test_a_check_never_gets_a_computed_fraction_in_place_of_what_it_compares():
    def values_in(last_line):
        notes = watch(failing_at_its_end(f"loss = 1 / 3\nlimit = 0.25\n{last_line}"))
        return {text for texts in notes.values.values() for text in texts}

    assert values_in("assert loss < limit") == {"0.25"}
    assert values_in("fail = max(loss, limit)") == {"0.25", repr(1 / 3)}


def test_a_script_that_spawns_keeps_its_guard():
    assert proposals(unwrapping.unwrap_blocks, "if __name__ == '__main__':\n    mp.spawn(work)") == []


def test_a_value_from_a_trial_is_taken_only_if_it_is_plain():
    script = failing_at_its_end("x = f()")
    copy = WatchedCopy(script)
    notes = '[1, ["1"]]\n[0, ["torch.load(1)", "__import__(1)", "(", 7, "torch.randn(2, 3)"]]'
    notes += '\nnot json\n[99, ["1"]]\n[-1, ["1"]]'
    assert list(copy.read(notes).values.values()) == [["torch.randn(2, 3)"]]


def test_a_string_that_the_script_does_not_spell_out_is_never_written():
    writer = ValueWriter("mode = 'edge'")
    assert writer.texts(["edge", 2]) == ["['edge', 2, ]"]
    assert writer.texts("hf_private") == writer.texts({"token": "hf_private"}) == []


def test_a_check_of_random_values_gets_the_seed_that_its_quick_trials_had():
    script = failing_at_its_end("import torch\nassert torch.randn(1) > 0")
    first = next(finishing.forms(script, script, needs_seed=True))
    assert first == "import torch\ntorch.manual_seed(0)\nassert torch.randn(1) > 0"


def test_when_the_time_is_up_only_edits_that_keep_the_behaviour_are_left_to_try():
    script = failing_at_its_end("def f():\n    g()\n    return 2\nh()\nfail(f())")
    reduction = Reduction(script, has_good_side=True, is_late=lambda: True)
    (candidate,) = reduction.upcoming(5)
    assert candidate.script.text == "h()\ng()\nfail(2)"
    reduction.reject(candidate)
    assert (reduction.upcoming(5), reduction.is_closing) == ([], True)


def test_no_step_is_dropped_from_the_arithmetic_of_numbers():
    text = "top = 56\nbottom = top + 7\nfail((top, bottom - 1, -top), rows * 2)"
    assert proposals(simplifying.drop_steps, text) == [text.replace("rows * 2", "rows")]


def test_unrun_code_is_cut_though_an_untaken_branch_spells_its_name():
    text = "def f(x):\n    print(late if x else x)\n    1 / x\n    late = int()\nf(0)"
    cut = "def f(x):\n    print(None if x else x)\n    1 / x\nf(0)"
    assert watched_proposals(deleting.cut_unrun, text)[0] == cut


def test_idle_definitions_go_at_once_and_a_test_that_is_found_by_name_stays():
    kept = "def used():\n    return 1 / 0\n\ndef test():\n    [used][-1]()\nglobals()['test']()"
    idle = "__all__ = ('A',)\nclass A:\n    pass\ndef get():\n    pass\n"
    text = idle + kept.replace("[used]", "[A, used]")
    assert watched_proposals(deleting.delete_idle_definitions, text)[0] == kept


def test_a_guard_after_the_failure_and_a_branch_that_is_only_sometimes_taken_can_stay():
    kept = "for n in (1, 0):\n    if n:\n        print(n)\n    1 / n\nif int():\n    print()"
    first, second = watched_proposals(unwrapping.take_the_branches_taken, f"if str():\n    print(2)\n{kept}")
    assert first == "for n in (1, 0):\n    print(n)\n    1 / n\nif int():\n    print()"
    assert second == kept


def test_an_if_whose_condition_fails_stays_when_the_untaken_ones_go():
    script = Script("if str():\n    pass\nif 1 / 0:\n    pass")
    script.fails_at([3])
    script.watched = watch(script)
    assert edited(script, next(unwrapping.take_the_branches_taken(script))).text == "if 1 / 0:\n    pass"
