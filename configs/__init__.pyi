from .yaml_file import list_presets as list_presets
