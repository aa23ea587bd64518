from .compression import decode as decode
from .montage import side_by_side as side_by_side
from .video_writer import VideoWriter as VideoWriter
