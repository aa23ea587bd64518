from .audit import Audit as Audit
from .fast import FASTTokenizer as FASTTokenizer
from .kinds import KINDS as KINDS
from .kinds import fit_tokenizer as fit_tokenizer
from .loading import load_tokenizer as load_tokenizer
from .openvla import OpenVLATokenizer as OpenVLATokenizer
from .rt1 import RT1Tokenizer as RT1Tokenizer
from .tokenizer import Tokenizer as Tokenizer
