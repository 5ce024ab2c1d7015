"""What earlier releases pickled still loads."""

import pickle

import jax
import numpy as np
import pytest
from record_earlier import FOLDER, results

import jax_roipool
from support import run_python

# As commit c448df9 pickles them.
FIRST_RELEASE = """
    _align.assign_levels _align.multilevel_roi_align _align.roi_align _boxes.box_iou
    _boxes.clip_boxes _boxes.decode_boxes _boxes.encode_boxes _boxes.grid_anchors
    _multi_proposal.multi_proposal _native.build_info _nms.Selection _nms.nms _pool.roi_pool
    _pool.roi_pool_with_argmax _proposals.Proposals _proposals.generate_proposals
    _score_pool.roi_score_pool
"""


@pytest.mark.parametrize("path", FIRST_RELEASE.split())
def test_a_function_or_type_under_its_first_module(path):
    module, name = path.split(".")
    pickled = f"cjax_roipool.{module}\n{name}\np0\n.".encode()
    assert pickle.loads(pickled) is getattr(jax_roipool, name)


@pytest.mark.parametrize(
    ("version", "types"), [("0.1.0", 2), ("0.2.0", 5), ("0.3.0", 5), ("0.4.0", 6), ("0.5.0", 7)]
)
def test_each_result_type(version, types):
    loaded = pickle.loads((FOLDER / f"results_{version}.pickle").read_bytes())
    assert len(loaded) == types
    for name, result in loaded.items():
        assert type(result) is getattr(jax_roipool, name)
        if name == "Evaluation":
            np.testing.assert_equal(vars(result), vars(results()[name]()))
            assert "spoon" in str(result)
        else:
            jax.tree.map(np.testing.assert_allclose, result, results()[name]())


@pytest.mark.process
def test_a_pickled_result_loads_before_the_package_is_imported():
    pickled = b"\x80\x02cjax_roipool._nms\nSelection\nq\x00K\x03\x88\x86q\x01\x81q\x02."
    output = run_python("-c", f"import pickle; print(pickle.loads({pickled}))")
    assert output == "Selection(indices=3, valid=True)\n"
