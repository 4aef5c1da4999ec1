import contextlib

import pytest

pytest.register_assert_rewrite("frameworks.running")

from frameworks.running import FrameworkJob  # noqa: E402


@pytest.fixture
def launch(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(FrameworkJob(tmp_path, name, **options))
