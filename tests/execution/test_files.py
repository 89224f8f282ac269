from torchbisect.execution.files import LARGEST_KEPT_FILE, FileStore, open_files


def test_only_small_files_that_are_not_private_outlast_their_command(tmp_path):
    results, store = tmp_path / "results", tmp_path / "store"
    with open_files(results, store) as files:
        hashes = [files.add("patch"), files.add("tensor", private=True), files.add(bytes(LARGEST_KEPT_FILE + 1))]
        assert all(map(files.read, hashes))
        assert len([path for path in results.rglob("*") if path.is_file()]) == 1
    assert [FileStore.beside(results).read(content) for content in hashes] == [b"patch", None, None]
    assert not [path for path in store.rglob("*") if path.is_file()]


def test_a_hash_from_a_log_names_no_other_file(tmp_path):
    (tmp_path / "trial-files").mkdir()
    (tmp_path / "notes.txt").write_text("private")
    assert FileStore.beside(tmp_path).read("../notes.txt") is None


def test_reading_a_log_writes_nothing(tmp_path):
    FileStore.beside(tmp_path).add("patch")
    assert not list(tmp_path.iterdir())
