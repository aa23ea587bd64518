from . import actions as actions
from . import configs as configs
from . import envs as envs
from . import episodes as episodes
from . import evaluation as evaluation
from . import frames as frames
from . import samples as samples
from . import wrappers as wrappers
from .actions import OpenVLATokenizer as OpenVLATokenizer
from .actions import RT1Tokenizer as RT1Tokenizer
from .actions import fit_tokenizer as fit_tokenizer
from .actions import load_tokenizer as load_tokenizer
from .configs import load_config as load_config
from .envs import make as make
from .envs import make_vec as make_vec
from .envs import wrap_deepmind as wrap_deepmind
from .envs import wrap_deepmind_mr as wrap_deepmind_mr
from .envs import wrap_lightzero as wrap_lightzero
from .episodes import Dataset as Dataset
from .episodes import Episode as Episode
from .episodes import open_dataset as open_dataset
from .evaluation import Evaluator as Evaluator
from .evaluation import evaluate as evaluate
from .evaluation import evaluate_open_loop as evaluate_open_loop
from .support.errors import ConfigError as ConfigError
from .support.errors import DatasetError as DatasetError

__version__: str
