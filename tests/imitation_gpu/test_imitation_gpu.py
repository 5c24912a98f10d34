"""One model of each family on an imitation GPU, which checks CUDA's rules on devices and runs no real kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = [
    pytest.mark.skipif(torch.backends.cuda.is_built(), reason="the imitation GPU needs a CPU-only torch"),
    pytest.mark.skipif(
        not os.environ.get("CI") and (sys.platform != "linux" or not shutil.which("g++")),
        reason="the imitation GPU needs Linux and g++",
    ),
]


def test_each_family_trains_saves_and_scores_on_the_imitation_gpu(tmp_path):
    command = [sys.executable, "-m", "tests.imitation_gpu.scenarios", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    families = {"sasrec-content", "generator", "generator-lm", "teacher", "slmrec", "hybrid", "embed", "rq-vae"}
    assert families | {"a stream"} <= set(done.stdout.splitlines())
