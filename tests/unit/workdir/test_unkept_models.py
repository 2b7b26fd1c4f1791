"""Which files outside the working directory are named as lost."""

from trainshed.workdir import unkept_models


def test_what_pip_installs_is_no_model(tmp_path):
    for name in ("venv/lib/python3.12/site-packages/distutils-precedence.pth", "out/model.pth"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert list(unkept_models.find(str(tmp_path), (), 0)) == [str(tmp_path / "out/model.pth")]
