import os

from torchbisect.probe import folders


def test_a_large_folder_becomes_one_link_and_a_small_one_stays_writable(tmp_path):
    for name, count in {"large": 400, "small": 2, "__pycache__": 1}.items():
        (tmp_path / "source" / name).mkdir(parents=True)
        for number in range(count):
            (tmp_path / "source" / name / str(number)).touch()
    (tmp_path / "work").mkdir()
    folders.Mirror().lay_out(str(tmp_path / "source"), None, str(tmp_path / "work"))
    assert {path.name: path.is_symlink() for path in (tmp_path / "work").iterdir()} == {"large": True, "small": False}
    (tmp_path / "work" / "small" / "1").write_text("changed")
    assert (tmp_path / "source" / "small" / "1").read_text() == ""


def test_a_tree_deeper_than_any_path_is_removed_and_its_links_are_not_followed(tmp_path, monkeypatch):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "file").touch()
    monkeypatch.chdir(tmp_path)
    for _ in range(1200):
        os.mkdir("deeper")
        os.chdir("deeper")
    os.symlink(tmp_path / "kept", "link")
    os.chdir(tmp_path)
    folders.remove(str(tmp_path / "deeper"))
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["kept", "file"]


def test_a_hidden_file_is_left_out_and_so_is_a_link_to_it(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / ".env").touch()
    (source / "data").touch()
    (source / "alias").symlink_to(".env")
    (tmp_path / "work").mkdir()
    folders.Mirror({str(source / ".env")}).lay_out(str(source), None, str(tmp_path / "work"))
    assert os.listdir(tmp_path / "work") == ["data"]
