import json

from torchbisect.execution.log import Log, read_log
from torchbisect.model.question import Question


def read_stored(tmp_path, **keys):
    records = [{"record": "header", "format": 1}, {"record": "question", "scenarios": [], **keys}]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    [question] = read_log(tmp_path)
    return question


def test_an_older_question_gets_its_decisions_from_its_command(tmp_path):
    options = ["--mount", "../data", "--mount", "/models", "--network"]
    question = read_stored(tmp_path, command=["bisect", "run", "a.py", "--no-explain", *options], options=options)
    assert (question.explains, question.network, question.mounts) == (False, True, ("../data", "/models"))


def test_the_scripts_own_arguments_decide_nothing(tmp_path):
    question = read_stored(tmp_path, command=["bisect", "run", "a.py", "--", "--no-explain", "--network"])
    assert (question.explains, question.network, question.mounts) == (True, False, ())


def test_the_command_of_a_new_question_is_only_text(tmp_path):
    asked = Question((), command=("bisect", "run", "--match", "--no-explain"), options=("--with", "--network"))
    with Log(tmp_path) as log:
        log.append(asked)
    assert list(read_log(tmp_path)) == [asked]
