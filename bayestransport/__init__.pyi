from .errors import BayesTransportError as BayesTransportError
from .errors import BayesTransportWarning as BayesTransportWarning

__version__: str
