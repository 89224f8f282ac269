import resource
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulated_logs
import torchbisect
from torchbisect.execution.log import MAX_LOG_BYTES, Log, read_log
from torchbisect.model.combination import Combination
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.outcome import Attestation, Ending, Outcome
from torchbisect.model.records import Unbuildable, Unreadable
from torchbisect.model.trial import Observation, Trial


def record(reason):
    return Unbuildable(Combination("2.5.1"), reason)


def written(folder, *records, fresh=False):
    with Log(folder, fresh=fresh) as log:
        for one in records:
            log.append(one)
    return log.path


@settings(deadline=None)
@given(st.lists(st.text(), min_size=1, max_size=4), st.data())
def test_a_log_cut_anywhere_keeps_its_whole_lines_and_takes_more(tmp_path_factory, reasons, data):
    folder = tmp_path_factory.mktemp("log")
    path = written(folder, *map(record, reasons))
    whole = path.read_bytes()
    cut = data.draw(st.integers(whole.index(b"\n"), len(whole)))
    path.write_bytes(whole[:cut])
    kept = [*map(record, reasons)][: whole[: cut + 1].count(b"\n") - 1]
    assert list(read_log(folder)) == kept
    assert list(read_log(written(folder, record("later")))) == [*kept, record("later")]


METRICS = st.lists(st.tuples(st.text(), st.floats(allow_nan=False, allow_infinity=False)), max_size=2).map(tuple)


@settings(deadline=None)
@given(st.sampled_from(Ending), st.text(), METRICS)
def test_an_observation_is_read_as_it_was_written(tmp_path_factory, ending, text, metrics):
    trial = Trial("scenario", Combination("2.5.1", packages=((text, text),)))
    seen = Observation("1", trial, "lock", Outcome(ending, message=text, stdout=text), Attestation(), metrics=metrics)
    assert list(read_log(written(tmp_path_factory.mktemp("log"), seen, seen))) == [seen, seen]


@settings(deadline=None)
@given(st.data(), st.binary(max_size=4) | st.sampled_from([b"\n", b"\xef\xbb\xbf", b'"x":' + b"[" * 10**5]))
def test_any_damage_is_refused_or_leaves_a_log_that_takes_more(tmp_path_factory, data, junk):
    folder = tmp_path_factory.mktemp("log")
    path = written(folder, record("a"), record("b"))
    whole = path.read_bytes()
    start, end = sorted(data.draw(st.sampled_from([0, 1, len(whole)]) | st.integers(0, len(whole))) for _ in "se")
    path.write_bytes(damaged := whole[:start] + junk + whole[end:])
    try:
        before = list(read_log(path))
    except InputError:
        with suppress(InputError):
            written(folder, record("later"))
        assert path.read_bytes() == damaged
    else:
        assert list(read_log(written(folder, record("later")))) == [*before, record("later")]


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_trial_whose_write_fails_halfway_is_an_error_and_leaves_no_torn_line(tmp_path):
    outcome = Outcome(Ending.PASSED, stdout="x" * 2**21)
    with Log(tmp_path) as log:
        with files_limited_to(2**20), pytest.raises(MachineryError, match="the same command resumes"):
            log.append(Observation("1", Trial("scenario", Combination("2.5.1")), "lock", outcome, Attestation()))
        log.append(record("later"))
    assert list(read_log(tmp_path)) == [record("later")]


def test_any_other_record_waits_for_room_and_keeps_its_place(tmp_path):
    with Log(tmp_path) as log:
        with files_limited_to(2**20):
            log.append(record("x" * 2**21))
        log.append(record("later"))
    assert list(read_log(tmp_path)) == [record("x" * 2**21), record("later")]


def test_a_log_past_the_limit_is_refused_unread(tmp_path):
    with written(tmp_path).open("ab") as file:
        file.truncate(MAX_LOG_BYTES + 1)
    with pytest.raises(InputError, match="larger than 4 GiB, the limit"):
        Log(tmp_path)


def test_a_log_is_never_written_past_the_size_that_can_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr("torchbisect.execution.log.MAX_LOG_BYTES", 1000)
    with pytest.raises(MachineryError, match="the limit for a log"):
        written(tmp_path, record("a"), record("x" * 1000))
    assert list(read_log(tmp_path)) == [record("a")]


@pytest.mark.parametrize(
    ("line", "tag"),
    [
        (b'{"record":"question","scen', "question"),
        (b'{"record":"novel"}', "novel"),
        (b'{"record":"quest', ""),
        (b"\0\0\xff", ""),
        (b'{"record":"lock","comb{"record":"question","scenarios":[]}', ""),
    ],
)
def test_a_line_that_cannot_be_read_is_marked_counted_and_kept(tmp_path, caplog, line, tag):
    path = written(tmp_path, record("a"))
    header, first = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(damaged := header + line + b"\n" + first)
    assert list(read_log(path)) == [Unreadable(2, tag), record("a")]
    assert f"Skipped 1 line of {path} that cannot be read, from line 2." in caplog.text
    assert list(read_log(written(tmp_path, record("b")))) == [Unreadable(2, tag), record("a"), record("b")]
    assert path.read_bytes().startswith(damaged)


def test_a_whole_unknown_record_at_the_end_is_kept_without_its_newline(tmp_path):
    with written(tmp_path).open("ab") as file:
        file.write(b'{"record":"novel"}')
    assert list(read_log(written(tmp_path, record("a")))) == [Unreadable(2, "novel"), record("a")]


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("text", ['{"loss": 0.3}\n', ""])
def test_the_users_own_log_stays_and_ours_lies_beside_it(tmp_path, caplog, text, fresh):
    (tmp_path / "log.jsonl").write_text(text)
    assert written(tmp_path, record("a"), fresh=fresh).name == "log_2.jsonl"
    assert (tmp_path / "log.jsonl").read_text() == text
    assert list(read_log(tmp_path)) == [record("a")]
    assert "log_2.jsonl" in caplog.text


def test_a_file_that_is_no_log_is_not_read_as_one(tmp_path):
    (tmp_path / "log.jsonl").write_text("loss 0.3\n")
    with pytest.raises(InputError, match="line 1, is not a record"):
        list(read_log(tmp_path))


def statuses_without_the_last(tag, simulated, folder):
    path = simulated.save(folder) / "log.jsonl"
    before, mark, after = path.read_text().rpartition(f'{{"record":"{tag}"')
    path.write_text(before + mark + after[after.index("\n") :])
    cells = torchbisect.table(folder).cells
    return dict(zip(cells["torch"], cells["status"], strict=True))


def test_a_table_does_not_give_a_lost_questions_plan_to_an_earlier_one(tmp_path):
    log = simulated_logs.Simulated().plan("2.4.1").run("2.4.1", simulated_logs.PASSED).ask("other").plan("2.5.0")
    assert statuses_without_the_last("question", log, tmp_path) == {"2.4.1": "pass"}


def test_a_table_does_not_show_the_pass_of_a_lock_whose_successor_is_lost(tmp_path):
    log = simulated_logs.Simulated().plan("2.4.1").run("2.4.1", simulated_logs.PASSED)
    log.lock("2.4.1", build="newer").run("2.4.1", simulated_logs.raised())
    assert statuses_without_the_last("lock", log, tmp_path) == {"2.4.1": "not-run"}


def test_a_newer_format_is_refused(tmp_path):
    newer = '{"record":"header","format":2,"novel":1}\n{"record":"novel"}'
    (tmp_path / "log.jsonl").write_text(newer)
    with pytest.raises(InputError, match=r"has format 2; this bisect reads up to 1\. Upgrade"):
        Log(tmp_path)
    assert (tmp_path / "log.jsonl").read_text() == newer


def test_starting_fresh_keeps_the_old_log(tmp_path):
    written(tmp_path, record("old"))
    assert list(read_log(written(tmp_path, record("new"), fresh=True))) == [record("new")]
    assert list(read_log(tmp_path / "log.1.jsonl")) == [record("old")]


def test_two_commands_cannot_share_a_log(tmp_path):
    with Log(tmp_path), pytest.raises(InputError, match="Another bisect"):
        Log(tmp_path)


def test_a_link_in_the_place_of_the_lock_file_is_not_followed(tmp_path):
    (tmp_path / ".bisect.lock").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="Cannot write to"):
        Log(tmp_path)
    assert not (tmp_path / "elsewhere").exists()
