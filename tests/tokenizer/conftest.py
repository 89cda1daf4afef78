from functools import partial

import pytest

from support.text_oracle import call_tool


@pytest.fixture(scope="session")
def tool(built):
    return partial(call_tool, built("tokenizer_tool"))
