from .fitting import fit_io as fit_io
from .instruction import Instruction as Instruction
from .loading import as_io as as_io
from .loading import load_io as load_io
from .policy_io import PolicyIO as PolicyIO
