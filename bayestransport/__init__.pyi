from .errors import BayesTransportError as BayesTransportError
from .errors import BayesTransportWarning as BayesTransportWarning
from .graph.diagram import SelectionDiagram as SelectionDiagram
from .reporting.diagram_plot import plot_diagram as plot_diagram

__version__: str
from .data.trial import Trial as Trial
from .inference.fitting import Fit as Fit
from .inference.fitting import fit as fit
from .model.model import Model as Model
from .model.priors import Prior as Prior
from .model.priors import Priors as Priors
from .populations.target import Target as Target
