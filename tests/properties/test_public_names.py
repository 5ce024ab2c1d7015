"""What is public, and how it is pickled and printed."""

import pickle
import tomllib
import typing

import pytest

import jax_roipool
from support import ROOT, run_python

pytestmark = pytest.mark.plumbing

# As commit c448df9 pickles them.
FIRST_RELEASE = """
    _align.assign_levels _align.multilevel_roi_align _align.roi_align _boxes.box_iou
    _boxes.clip_boxes _boxes.decode_boxes _boxes.encode_boxes _boxes.grid_anchors
    _multi_proposal.multi_proposal _native.build_info _nms.Selection _nms.nms _pool.roi_pool
    _pool.roi_pool_with_argmax _proposals.Proposals _proposals.generate_proposals
    _score_pool.roi_score_pool
"""
MODULES = {
    path.split(".")[1]: "jax_roipool." + path.split(".")[0] for path in FIRST_RELEASE.split()
}


def test_only_the_documented_names_are_public():
    public = {name for name in vars(jax_roipool) if not name.startswith("_")}
    assert public == set(jax_roipool.__all__) >= set(MODULES)


def test_the_version_and_the_types_of_settings():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert jax_roipool.__version__ == project["version"]
    assert typing.get_args(jax_roipool.Layout) == ("NHWC", "NCHW")
    assert typing.get_type_hints(jax_roipool.nms)["implementation"] == jax_roipool.Implementation


@pytest.mark.parametrize("name", sorted({*jax_roipool.__all__} - {"Layout", "Implementation"}))
def test_pickles_keep_their_form(name):
    pickled = f"c{MODULES.get(name, 'jax_roipool')}\n{name}\np0\n.".encode()
    assert pickle.dumps(getattr(jax_roipool, name), protocol=0) == pickled
    assert pickle.loads(pickled) is getattr(jax_roipool, name)


@pytest.mark.process
def test_a_pickled_result_loads_before_the_package_is_imported():
    pickled = b"\x80\x02cjax_roipool._nms\nSelection\nq\x00K\x03\x88\x86q\x01\x81q\x02."
    output = run_python("-c", f"import pickle; print(pickle.loads({pickled}))")
    assert output == "Selection(indices=3, valid=True)\n"
