"""How far the treatment is taken in the target."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayestransport.core.errors import BayesTransportError
from bayestransport.effects.updates.adherence import Adherence
from bayestransport.effects.updates.delta import Component
from bayestransport.effects.updates.update import Intervals, Update
from bayestransport.regression.description import Description
from bayestransport.regression.diagram.sharing import Row, distribution_of


class Delivery(Update):
    """As in the trial. The points were split over any mediators when the target was prepared."""

    learned_from = "the trial, by arm"

    def apply(self, intervals: Intervals) -> Intervals:
        return intervals

    def sharing(
        self, rows: dict[str, Row], description: Description, delta: Sequence[Component]
    ) -> dict[str, Row]:
        names = map(distribution_of, description.mediators)
        return {name: rows[name]._replace(learned_from=self.learned_from) for name in names}


@dataclass(frozen=True, eq=False)
class OwnAdherence(Delivery):
    adherence: Adherence
    learned_from = "the target, by arm"

    def require_suits(self, description: Description) -> None:
        if not description.arguments["mediators"] or not isinstance(self.adherence, Adherence):
            raise BayesTransportError(
                "adherence= takes an Adherence table, for a Model that names mediators=. "
                "Give both or neither."
            )
