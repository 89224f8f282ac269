from pathlib import Path

from torchbisect.runtimes.namespaces import apptainer
from torchbisect.runtimes.namespaces.view import Bind, View
from torchbisect.runtimes.paths import CONTAINER_ROOT


def test_generated_files_of_one_name_keep_their_own_texts(tmp_path):
    texts = {Path("/etc/hosts"): "one", Path("/opt/hosts"): "two"}
    binds = apptainer._text_binds(tmp_path, View(network=False, texts=texts))
    assert {target: bind.source.read_text() for target, bind in binds} == texts


def test_a_bind_inside_any_scratch_folder_gets_its_mount_point(tmp_path):
    scratch = dict(apptainer._scratch_binds(tmp_path))
    inner = [(folder / "inner", Bind(tmp_path)) for folder in scratch]
    apptainer._make_root(tmp_path / "root", View(network=False), [*scratch.items(), *inner])
    assert (scratch[CONTAINER_ROOT].source / "inner").is_dir()
    assert (scratch[Path("/tmp")].source / "inner").is_dir()
