import pytest

from torchbisect.model.errors import InputError
from torchbisect.model.options import Sandbox
from torchbisect.runtimes import mounts


@pytest.mark.parametrize("spelling", ["/tmp/", "//tmp", "/tmp/../tmp", "//"])
def test_no_spelling_of_a_mount_hides_a_folder_of_the_sandbox(spelling):
    with pytest.raises(InputError, match="would hide"):
        mounts.check_mounts(Sandbox(mount=[spelling]).portable_sandbox().mount)


def test_folders_go_back_to_root_if_lending_them_fails_midway(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    owners = []

    def fchown(descriptor, user, group):
        if user == mounts.NOBODY and owners:
            raise PermissionError
        owners.append(user)

    monkeypatch.setattr(mounts.os, "fchown", fchown)
    with pytest.raises(PermissionError), mounts.lent_to_nobody([tmp_path]):
        pass
    assert owners == [mounts.NOBODY, 0, 0]
