"""`save` replaces a file that the user may write to, and nothing else."""

import os
import stat
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import countmix as cm

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and users")

NOBODY = 65534


@pytest.fixture(scope="module")
def fit():
    return cm.load(Path(__file__).parents[1] / "saved" / "plain.json")


@contextmanager
def as_ordinary_user():
    """Root may write to any file."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def make_pipe(path):
    os.mkfifo(path)


def make_device(path):
    try:
        os.mknod(path, stat.S_IFCHR, Path(os.devnull).stat().st_rdev)
    except PermissionError:
        pytest.skip("this user cannot make a device")


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize(
    ("make", "problem"),
    [(make_pipe, "pipe"), (make_device, "device"), (os.mkdir, "directory")],
    ids=["pipe", "device", "folder"],
)
def test_what_is_not_a_file_is_left_alone(fit, tmp_path, make, problem, linked):
    target, link = tmp_path / "target", tmp_path / "link"
    make(target)
    link.symlink_to(target)
    mode = target.stat().st_mode
    with pytest.raises(OSError, match=f"{problem}.*: '"):
        fit.save(link if linked else target)
    assert target.stat().st_mode == mode
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_read_only_file_is_left_alone(fit):
    # Only the user who runs the tests can enter pytest's own folders.
    with as_ordinary_user(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.json")
        path.write_text("final")
        path.chmod(0o444)
        with pytest.raises(PermissionError, match=r"fit\.json"):
            fit.save(path)
        assert path.read_text() == "final"
        path.chmod(0o640)
        fit.save(path)
        assert cm.load(path).params.equals(fit.params)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
