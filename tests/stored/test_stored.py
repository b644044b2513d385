"""What users saved with a release still opens. Each folder here was written by the commit that names it.

The model adds its input to a running sum, which stood at [1, 2] when it was saved.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

RELEASES = [folder for folder in sorted(Path(__file__).parent.iterdir()) if folder.name.isalnum()]
ONES = np.ones((1, 2), np.float32)
every_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


@every_release
def test_a_pickled_model_keeps_its_state_and_its_options(folder):
    model = pickle.loads((folder / "running_sum.pickle").read_bytes())
    assert model.run(x=ONES).tolist() == [[2, 3]]
    assert (model.timeout, model.tensor(0).tolist()) == (5, ONES.tolist())
    assert pickle.loads(pickle.dumps(model)).run(ONES).tolist() == [[3, 4]]


@every_release
def test_saved_state_can_be_assigned(folder):
    model = pickle.loads((folder / "running_sum.pickle").read_bytes())
    model.reset()
    assert model.run(ONES).tolist() == [[1, 1]]
    model.state = np.load(folder / "running_sum_state.npz")
    assert model.run(ONES).tolist() == [[2, 3]]
