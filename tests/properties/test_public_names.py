"""What is public, and how it is pickled and printed."""

import pickle
import tomllib
import typing

import pytest

import jax_roipool
from support import ROOT


def test_only_the_documented_names_are_public():
    public = {name for name in vars(jax_roipool) if not name.startswith("_")}
    assert public == set(jax_roipool.__all__)


def test_the_version_and_the_types_of_settings():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert jax_roipool.__version__ == project["version"]
    assert typing.get_args(jax_roipool.Layout) == ("NHWC", "NCHW")
    assert typing.get_type_hints(jax_roipool.nms)["implementation"] == jax_roipool.Implementation


@pytest.mark.parametrize("name", sorted({*jax_roipool.__all__} - {"Layout", "Implementation"}))
def test_pickles_keep_their_form(name):
    pickled = f"cjax_roipool\n{name}\np0\n.".encode()
    assert pickle.dumps(getattr(jax_roipool, name), protocol=0) == pickled
    assert pickle.loads(pickled) is getattr(jax_roipool, name)
