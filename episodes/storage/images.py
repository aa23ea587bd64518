"""What an encoded image holds, by its header."""

from ...frames.images import image_size

_PNG_16_BIT = b"\x10"  # at byte 24; the colour type follows
_PNG_CHANNELS = {0: 1, 2: 3, 6: 4}
_RGB_COMMENT = b"\xff\xfe\x00\x0aXPL-RGB1"


def image_type(image: bytes) -> tuple[tuple[int, ...], str]:
    """The shape and dtype of an image's frame: as stored for a 16-bit PNG, else RGB."""
    if image.startswith(b"\x89PNG") and image[24:25] == _PNG_16_BIT:
        return (*image_size(image), _PNG_CHANNELS.get(image[25], 4)), "uint16"
    return (*image_size(image), 3), "uint8"


def is_marked_rgb(image: bytes) -> bool:
    """Whether a JPEG has the comment with which RoboTwin marks red and blue as being in their true places."""
    return _RGB_COMMENT in image[: image.find(b"\xff\xda")]  # comments precede the start of the scan
