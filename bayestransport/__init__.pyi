from .data.trial import Trial as Trial
from .effects.assumptions import Baseline as Baseline
from .effects.assumptions import Unmeasured as Unmeasured
from .effects.loading import load as load
from .effects.result import Result as Result
from .effects.transporting import transport as transport
from .errors import BayesTransportError as BayesTransportError
from .errors import BayesTransportWarning as BayesTransportWarning
from .graph.diagram import SelectionDiagram as SelectionDiagram
from .inference.fitting import Fit as Fit
from .inference.fitting import fit as fit
from .model.model import Model as Model
from .model.priors import Prior as Prior
from .model.priors import Priors as Priors
from .populations.target import Target as Target
from .reporting.diagram_plot import plot_diagram as plot_diagram

__version__: str
