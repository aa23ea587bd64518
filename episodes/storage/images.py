"""What an encoded image holds, by its header."""

from ...frames.images import decode_channels, image_size

_PNG_16_BIT = b"\x10"  # at byte 24; the colour type follows
_PNG_CHANNELS = {0: 1, 2: 3, 6: 4}
_TIFF_MAGIC = (b"II*\0", b"MM\0*")
_RGB_COMMENT = b"\xff\xfe\x00\x0aXPL-RGB1"


def image_type(image: bytes) -> tuple[tuple[int, ...], str]:
    """The shape and dtype of an image's frame: as stored where it has more than 8 bits, else RGB."""
    if image.startswith(b"\x89PNG") and image[24:25] == _PNG_16_BIT:
        return (*image_size(image), _PNG_CHANNELS.get(image[25], 4)), "uint16"
    if image.startswith(_TIFF_MAGIC) and (values := decode_channels(image)).dtype != "uint8":
        return values.shape, values.dtype.name
    return (*image_size(image), 3), "uint8"


def is_marked_rgb(image: bytes) -> bool:
    """Whether a JPEG has the comment with which RoboTwin marks red and blue as being in their true places."""
    return _RGB_COMMENT in image[: image.find(b"\xff\xda")]  # comments precede the start of the scan
