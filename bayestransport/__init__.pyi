from .analysis.carried_scales import baseline_scales as baseline_scales
from .analysis.e_values import e_value as e_value
from .analysis.prior_checks import power_scaling as power_scaling
from .analysis.prior_checks import prior_predictive as prior_predictive
from .analysis.sensitivity import prior_sensitivity as prior_sensitivity
from .analysis.tipping import tipping_point as tipping_point
from .data.published_arms import PublishedArms as PublishedArms
from .data.published_effects import PublishedEffects as PublishedEffects
from .data.trial import Trial as Trial
from .effects.assumptions import Baseline as Baseline
from .effects.assumptions import Unmeasured as Unmeasured
from .effects.loading import load as load
from .effects.result import Result as Result
from .effects.survival import RestrictedMean as RestrictedMean
from .effects.survival import SurvivalAt as SurvivalAt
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
