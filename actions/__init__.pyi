from .audit import Audit as Audit
from .kinds import KINDS as KINDS
from .kinds import fit_tokenizer as fit_tokenizer
from .loading import load_tokenizer as load_tokenizer
from .tokenizer import Tokenizer as Tokenizer
from .uniform import UniformTokenizer as UniformTokenizer
