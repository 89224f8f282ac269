"""Run bisect's command line with only the stages that lead to the guilty code, for `guilty_code.py`.

The two sides are known there, so the good one is not repeated to rule out a rare failure.
"""

import sys
from unittest import mock

from torchbisect.cli.main import main
from torchbisect.investigation import stages
from torchbisect.investigation.planning import asking

if __name__ == "__main__":
    wanted = {stages.Boundary, stages.Culprit, stages.Code, stages.Fix}
    needed = tuple(stage for stage in stages.STAGES if stage in wanted)
    with mock.patch.object(stages, "STAGES", needed), mock.patch.object(asking, "LOWEST_RATE", 0.0):
        sys.exit(main())
