from .factory import make as make
from .lightzero import wrap_deepmind as wrap_deepmind
from .lightzero import wrap_deepmind_mr as wrap_deepmind_mr
from .lightzero import wrap_lightzero as wrap_lightzero
from .recipe import Recipe as Recipe
from .recipe import resolve as resolve
from .vector import make_vec as make_vec
