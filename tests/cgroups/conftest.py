import contextlib

import pytest

from tests.fake_kernel import LAYOUTS, FakeKernel


@pytest.fixture
def boot(tmp_path):
    """Start a `FakeKernel` that lasts until the end of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda layout, **options: stack.enter_context(
            FakeKernel(tmp_path / "node", layout, **options)
        )


@pytest.fixture(params=LAYOUTS)
def kernel(request, boot):
    """Each of pure v1, hybrid and v2 in turn."""
    return boot(request.param)
