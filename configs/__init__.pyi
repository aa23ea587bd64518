from .loader import list_presets as list_presets
from .loader import load_config as load_config
