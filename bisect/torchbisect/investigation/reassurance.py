"""The stage of a search that runs the repeats which the culprit and the pins did not wait for."""

from torchbisect.execution.search import Costs, Work
from torchbisect.investigation.pins.stage import Pins
from torchbisect.investigation.stage import Part, Stage


class Reassurance(Stage):
    """Between two environments, repeats the passing sides and the pins, in case the bug is only rare there.

    The answer stands without these runs, and they only raise its confidence. If one fails, the earlier stages go on.
    """

    def lacking(self, costs: Costs) -> Work:
        """Return the repeats that there is still time for."""
        return self.findings[Pins].repeats(costs)

    def part(self) -> Part:
        """Return nothing, since the repeats count in the findings of the earlier stages."""
        return Part()
