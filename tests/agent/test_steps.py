"""No limit of one drops nine, whatever states the limit."""

import pytest
import trio

from tests.support.world import check, policy

ONE_DOWN = {"upper_bound": 50, "delta": -1}
RATE_LIMIT = {"stabilization_window": "0s", "limit": [{"count": 1, "period": "1m"}]}
