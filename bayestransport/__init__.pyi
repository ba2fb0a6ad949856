from .errors import BayesTransportError as BayesTransportError
from .errors import BayesTransportWarning as BayesTransportWarning
from .graph.diagram import SelectionDiagram as SelectionDiagram

__version__: str
