"""A test that is marked `rounding` gets no program that was compiled without the optimiser."""

import pytest

from support import ROOT, run_python

TWO_TESTS = """
import jax, numpy as np, pytest

compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compilations.extend([event] * ("backend_compile" in event))
)
shared = jax.jit(lambda x: x * x + x)

def test_unmarked():
    shared(np.float32(3))

@pytest.mark.rounding
def test_marked():
    compilations.clear()
    shared(np.float32(3))
    assert compilations

class InTheOrderOfTheFile:
    def pytest_collection_finish(self, session):
        session.items.sort(key=lambda item: item.name, reverse=True)
"""


@pytest.mark.long
@pytest.mark.process
def test_a_marked_test_compiles_again_after_an_unmarked_neighbour(tmp_path):
    (tmp_path / "test_two.py").write_text(TWO_TESTS)
    script = f"""
import conftest, pytest, test_two
options = ["-v", "-c", "pyproject.toml", "-p", "no:cacheprovider", {str(tmp_path)!r}]
pytest.main(options, [conftest, test_two.InTheOrderOfTheFile()])
"""
    output = run_python("-c", script, folders=[ROOT / "tests", tmp_path])
    assert output.index("test_unmarked PASSED") < output.index("test_marked PASSED")
