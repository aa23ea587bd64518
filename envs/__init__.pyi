from .factory.build import make as make
from .factory.lightzero import wrap_deepmind as wrap_deepmind
from .factory.lightzero import wrap_deepmind_mr as wrap_deepmind_mr
from .factory.lightzero import wrap_lightzero as wrap_lightzero
from .factory.recipe import Recipe as Recipe
from .factory.recipe import resolve as resolve
from .vector import make_vec as make_vec
