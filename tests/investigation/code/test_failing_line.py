"""Which lines a pass must have run. In each script `# fails` marks the failing line, and `# decides` those."""

import pytest

from torchbisect.investigation.code.failing_line import deciding_lines

SCRIPTS = {
    "assertion": "if fast:\n    assert f() == 4  # fails # decides",
    "several lines": "assert (  # decides\n    f() == 4  # decides\n), 'why'  # fails # decides",
    "call in a loop's head": "for x in f():  # fails # decides\n    print(x)",
    "raise": "if fast:\n    if f() != 4:  # decides\n        print()\n        raise ValueError  # fails",
    "raise in else": "if f() == 4:  # decides\n    pass\nelse:\n    raise ValueError  # fails",
    "raise in elif": "if slow:\n    pass\nelif f() != 4:  # decides\n    raise ValueError  # fails",
    "exit in a handler": "try:\n    f()  # decides\nexcept ValueError:\n    sys.exit(-1)  # fails",
    "computed exit": "if fast:\n    sys.exit(f() != 4)  # fails # decides",
    "computed SystemExit": "if fast:\n    raise SystemExit(not f())  # fails # decides",
    "early return": "def check():\n    if f() == 4:  # decides\n        return\n    assert False  # fails",
    "fail within with": "if f() != 4:  # decides\n    with lock:\n        self.fail(why)  # fails",
    "no Python": "%magic\nf()  # fails # decides",
}


def marked(script, mark):
    return [number for number, line in enumerate(script.splitlines(), 1) if mark in line]


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_a_pass_must_run_the_statement_that_decides(script):
    assert list(deciding_lines(script, marked(script, "# fails")[0])) == marked(script, "# decides")


def test_a_helper_that_always_fails_leaves_the_decision_to_its_caller():
    script = "def give_up():\n    raise ValueError\n\nif f() != 4:\n    give_up()\n"
    assert deciding_lines(script, 2) is None
    assert list(deciding_lines(script, 5, failure_is_certain=True)) == [4]
