"""One file collects all the QEMU tests, so that one worker runs them and the guests boot once."""

import pytest

from tests.qemu.node import *  # noqa: F403
from tests.qemu.rails import *  # noqa: F403

# The first test builds the image and boots the guests.
pytestmark = [pytest.mark.qemu, pytest.mark.timeout(900)]
