import os

import pytest

from widemargin.io.atomic import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")

    def write_half():
        with atomic_write(path) as stream:
            stream.write(b"ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@posix_only
def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    path.write_bytes(b"old")
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_reported_under_the_callers_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"out\.csv"), atomic_write(tmp_path / "no/out.csv"):
        pass


@posix_only
def test_a_file_that_a_shell_has_opened_is_written_in_place(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"before ")
        with atomic_write(f"/dev/fd/{log.fileno()}") as stream:
            stream.write(b"new ")
        log.write(b"after")
    assert (tmp_path / "log").read_bytes() == b"before new after"
