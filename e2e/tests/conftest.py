import os

import pytest

if "LAB_DRIVER" not in os.environ:
    pytest.exit("these tests change the machine, so they run only in a lab guest: make e2e", 2)
