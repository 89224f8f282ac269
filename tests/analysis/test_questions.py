import pytest

from torchbisect.analysis import questions
from torchbisect.model.errors import InputError


def test_a_question_without_a_plan_is_not_called_no_question(monkeypatch):
    with pytest.raises(InputError, match="holds no question"):
        questions.last_question([])
    monkeypatch.setattr(questions, "questions_of", lambda records: [questions.Asked(None, 0)])
    with pytest.raises(InputError, match="ended before it planned"):
        questions.last_question([])
